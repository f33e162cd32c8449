//! Decides whether to trust a PostgreSQL server's certificate.
//!
//! Invariant: a mode that asks for proof fails without it. Even with none, the server must hold its certificate's key.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::Error;

/// The `sslrootcert` that stands for the system's own authorities.
pub const SYSTEM: &str = "system";

/// What the certificate must prove.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    None,
    /// Its issuer, if there are root certificates to check that against.
    IssuerIfKnown,
    Issuer,
    /// Its issuer, and that it was issued to this host.
    Name,
}

#[derive(Debug)]
struct Verifier {
    proof: Proof,
    /// Empty if nothing is to be proved.
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn connector(proof: Proof, sslrootcert: Option<&str>, project: &Path) -> Result<MakeRustlsConnect, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = roots(proof, sslrootcert, project)?;
    let verifier = Verifier { proof, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::Failed(format!("cannot set up TLS: {error}")))?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn roots(proof: Proof, sslrootcert: Option<&str>, project: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let from_file = |file: &Path| CertificateDer::pem_file_iter(file).and_then(Iterator::collect).unwrap_or_default();
    let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|file| file.exists());
    let roots: Vec<_> = match (proof, sslrootcert, usual) {
        (Proof::None, ..) | (Proof::IssuerIfKnown, None, None) => return Ok(Vec::new()),
        (_, Some(SYSTEM), _) => rustls_native_certs::load_native_certs().certs,
        (_, Some(file), _) => from_file(&project.join(file)),
        (_, None, usual) => usual.as_deref().map(from_file).unwrap_or_default(),
    };
    if roots.is_empty() {
        return Err(Error::Settings(
            "there are no root certificates to check the server against; set `sslrootcert` in the URL to a readable \
             PEM file, or to `system`"
                .into(),
        ));
    }
    Ok(roots)
}

/// Without the names that the library's own message would give.
pub fn explain(error: &rustls::Error) -> &'static str {
    use CertificateError as C;
    match error {
        rustls::Error::InvalidCertificate(fault) => match fault {
            C::NotValidForName | C::NotValidForNameContext { .. } => {
                "the URL's host is not among the subject alternative names of the server's certificate"
            }
            C::Expired | C::ExpiredContext { .. } | C::NotValidYet | C::NotValidYetContext { .. } => {
                "the server's certificate has expired or is not valid yet"
            }
            _ => "the server's certificate is not an X.509 version 3 certificate signed by one in `sslrootcert`",
        },
        _ => "the TLS handshake failed; the server must speak TLS 1.2 or 1.3 and not demand a client certificate",
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.roots.is_empty() {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().cloned());
        match verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all) {
            // A self-signed certificate is often its own root. The library checks its dates, and then objects that it
            // is an authority's.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if self.roots.contains(certificate) => {}
            verdict => verdict?,
        }
        if self.proof == Proof::Name {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// The key is taken out here because rustls cannot read the version 1 certificates that `openssl x509 -req` makes,
    /// and `prefer` would then go without TLS.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key =
            Certificate::from_der(certificate).and_then(|all| all.tbs_certificate.subject_public_key_info.to_der());
        let key = key.or(Err(CertificateError::BadEncoding))?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
