//! TLS, secrets and connections that fail.

use std::io::{Read, copy};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::server::SERVER;
use super::*;

#[test]
fn tls_is_as_sslmode_asks() {
    let ask = |who: &str, options: &str| {
        let url = format!("postgresql://{who}:{}/postgres?{options}", SERVER.port);
        let sql = "select ssl as id from pg_stat_ssl where pid = pg_backend_pid()";
        Fetch { root: SERVER.data.clone(), ..query(&url, sql) }
    };
    let (named, numbered) = ("admin@localhost", "admin@127.0.0.1");
    for (who, options, encrypted) in [
        (named, "sslmode=disable", "false"),
        (named, "sslmode=allow", "false"),
        ("secure@localhost", "sslmode=allow", "true"),
        (named, "", "true"),
        ("plain@localhost", "sslmode=prefer", "false"),
        (numbered, "sslmode=require", "true"),
        (numbered, "sslmode=verify-ca&sslrootcert=authority.crt", "true"),
        (named, "sslmode=verify-full&sslrootcert=authority%2Ecrt", "true"),
    ] {
        assert_eq!(ids(&ask(who, options)), encrypted, "{who} {options}");
    }
    for (who, options, words) in [
        (numbered, "sslmode=verify-full&sslrootcert=authority.crt", "subject alternative names"),
        (named, "sslmode=verify-ca&sslrootcert=self.crt", "signed by one in `sslrootcert`"),
        (named, "sslmode=require&sslrootcert=self.crt", "signed by one in `sslrootcert`"),
        (named, "sslmode=verify-full&sslrootcert=absent.crt", "no root certificates"),
        (named, "sslmode=verify-ca", "`sslrootcert`"),
        (named, "sslrootcert=system", "`sslrootcert`"),
        (named, "sslmode=require&sslrootcert=system", "needs `sslmode=verify-full`"),
        (named, "sslmode=verify", "`sslmode` must be"),
        ("plain@127.0.0.1", "sslmode=require", "does not admit"),
    ] {
        assert_refused(&ask(who, options), words);
    }

    SERVER.configure("ssl_cert_file", "self.crt");
    assert_eq!(ids(&ask(named, "sslmode=verify-full&sslrootcert=self.crt")), "true");
    assert_refused(&ask(numbered, "sslmode=verify-full&sslrootcert=self.crt"), "subject alternative names");
    assert_refused(&ask(named, "sslmode=verify-ca&sslrootcert=authority.crt"), "signed by one in");
    SERVER.configure("ssl_cert_file", "bare.crt");
    assert_eq!(ids(&ask(named, "sslmode=require")), "true");
    SERVER.configure("ssl", "off");
    assert_eq!(ids(&ask(named, "sslmode=prefer")), "false");
    assert_refused(&ask(numbered, "sslmode=require"), "does not offer it");
}

#[test]
fn no_message_holds_part_of_the_url() {
    let server = format!("127.0.0.1:{}", SERVER.port);
    assert_eq!(ids(&query(&format!("postgres://guarded:p%40ss%2Fw?rd@{server}/postgres"), "select 1 as id")), "1");
    for (url, words) in [
        (format!("postgres://guarded:hush@{server}/postgres"), "password is wrong"),
        (format!("postgres://guarded@{server}/hush"), "lacks a password"),
        (format!("postgres://hush@{server}/postgres"), "does not know this user"),
        (format!("postgres://admin@{server}/hush"), "no database of that name"),
        (format!("postgres://guarded:hush@hush@{server}/postgres"), "%40"),
        (format!("postgres://guarded:hush/hush@{server}/postgres"), "%2F"),
        (format!("postgres://admin@{server}/postgres?hush=hush"), "only the options"),
        (format!("mysql://admin:hush@{server}"), "must be `postgres://"),
        ("user=admin password=hush".into(), "neither"),
    ] {
        let wanted = query(&url, "select 1");
        let error = assert_refused(&wanted, words);
        assert!(!format!("{error} {error:?} {wanted:?}").contains("hush"), "{error}");
    }
}

#[test]
fn a_connection_cut_mid_read_is_an_error() {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://admin@{}/postgres?sslmode=disable", relay.local_addr().unwrap());
    let server = TcpStream::connect(("127.0.0.1", SERVER.port)).unwrap();
    let client = std::thread::spawn(move || {
        let batches = fetch(&query(&url, "select generate_series(1, 1000000)"), &Cancel::default()).unwrap();
        gather(batches).unwrap_err()
    });
    let (near, _) = relay.accept().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| copy(&mut &near, &mut &server));
        copy(&mut (&server).take(500_000), &mut &near).unwrap();
        near.shutdown(Shutdown::Write).unwrap();
    });
    assert!(matches!(client.join().unwrap(), Error::Failed(problem) if problem.contains("was lost")));
}

#[test]
fn a_session_ended_by_the_server_is_an_error() {
    let endless = query(&format!("{}&application_name=ended", SERVER.url()), "select generate_series(1, 1e12::int8)");
    let batches = fetch(&endless, &Cancel::default()).unwrap();
    SERVER.run("select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'ended'");
    assert!(matches!(gather(batches), Err(Error::Failed(_))));
}

#[test]
fn a_slow_query_is_cancelled_on_the_server_too() {
    let slow = query(&format!("{}&application_name=slow", SERVER.url()), "select pg_sleep(600)");
    let cancel = Cancel::default();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| fetch(&slow, &cancel).err());
        SERVER.wait_for("exists (select from pg_stat_activity where wait_event = 'PgSleep')");
        cancel.interrupt();
        assert!(matches!(reader.join().unwrap(), Some(Error::Cancelled(_))));
    });
    SERVER.wait_for("not exists (select from pg_stat_activity where application_name = 'slow')");
}

#[test]
fn a_silent_server_is_not_waited_for() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://admin@{}/postgres", silent.local_addr().unwrap());
    assert_times_out(&query(&url, "select 1"));
    assert_refused(&query(&format!("{url}?connect_timeout=1"), "select 1"), "no answer in 1s");
}
