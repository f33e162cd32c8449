//! The `AWS_` variables: which server, and as whom.
//!
//! Invariant: credentials come only from where a variable says. Left to itself, the client would ask the machine's
//! metadata service, and so act as the host's role for someone who had only forgotten their keys.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, S3ConditionalPut};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

const NO_CREDENTIALS: &str = "there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
    AWS_EC2_METADATA_DISABLED=false to use this machine's role, or AWS_SKIP_SIGNATURE=true for a public bucket";

pub(crate) type Variables = BTreeMap<String, String>;

pub(crate) fn of_process() -> Variables {
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()).collect()
}

/// The endpoint that the environment names, unless that is Amazon's own. Two servers may each have a bucket of one name.
pub fn server() -> Option<String> {
    endpoint(&of_process()).map(|(_, endpoint)| endpoint.to_owned())
}

fn endpoint(variables: &Variables) -> Option<(&str, &str)> {
    let named = |name| Some((name, variables.get(name)?.trim_end_matches('/')));
    ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].into_iter().find_map(named)
}

pub(crate) fn client(bucket: &str, variables: &Variables) -> Result<AmazonS3Builder, String> {
    let mut options = ClientOptions::new().with_timeout(Duration::from_secs(60));
    if let Some((name, endpoint)) = endpoint(variables) {
        let is_plain = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.authority().find('@').or(endpoint.find(['?', '#', '\\', '"', '<', '>', '`', '{', '}'])).is_none()
                && endpoint.bytes().all(|byte| byte.is_ascii_graphic())
                && endpoint.contains("://")
        };
        let url = url::Url::parse(endpoint).ok().filter(is_plain);
        let url = url.ok_or_else(|| format!("{name} must be a URL such as `https://HOST:PORT`, with no password"))?;
        options = options.with_allow_http(url.scheme() == "http");
    }
    let mut client = AmazonS3Builder::new().with_client_options(options);
    for (name, value) in variables {
        let Ok(key) = name.to_ascii_lowercase().parse() else { continue };
        // The client would panic on these as it made a header or a host's name of them.
        let is_fit = match key {
            Key::Region | Key::DefaultRegion => {
                value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            }
            Key::AccessKeyId | Key::Token => value.bytes().all(|byte| byte.is_ascii_graphic()),
            _ => true,
        };
        if !is_fit {
            return Err(format!("{name} has a space, a line break or another character that it cannot have"));
        }
        client = client.with_config(key, value);
    }

    let has = |keys: &[Key]| keys.iter().all(|key| client.get_config_value(key).is_some());
    let says = |name: &str, word: &str| variables.get(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    if has(&[Key::AccessKeyId]) != has(&[Key::SecretAccessKey]) {
        return Err("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together".to_owned());
    }
    let is_named = has(&[Key::AccessKeyId])
        || has(&[Key::WebIdentityTokenFile, Key::RoleArn])
        || has(&[Key::ContainerCredentialsRelativeUri])
        || has(&[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile])
        || says("AWS_EC2_METADATA_DISABLED", "false");
    if says("AWS_SKIP_SIGNATURE", "true") {
        client = client.with_access_key_id("").with_secret_access_key("");
    } else if !is_named {
        return Err(NO_CREDENTIALS.to_owned());
    }

    let attempts = variables.get("AWS_MAX_ATTEMPTS").map_or(Ok(8), |text| text.parse::<usize>());
    let retry = RetryConfig {
        max_retries: attempts.map_err(|_| "AWS_MAX_ATTEMPTS must be a whole number")?.saturating_sub(1),
        retry_timeout: Duration::from_secs(120),
        backoff: BackoffConfig {
            init_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(5),
            base: 3.0,
        },
    };
    Ok(client.with_bucket_name(bucket).with_conditional_put(S3ConditionalPut::ETagMatch).with_retry(retry))
}
