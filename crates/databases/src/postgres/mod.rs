//! Reads a table or query from PostgreSQL with one binary `COPY`.
//!
//! Invariant: the `COPY` is one statement in a read-only transaction, so it sees one snapshot and writes nothing. A
//! result is whole only once the server has marked its end.

mod column;
mod connect;
mod tls;

use std::pin::pin;
use std::time::Duration;

use chrono::{Datelike, NaiveDateTime, Offset, TimeDelta};
use futures::TryStreamExt;
use tidegate_core::{Cancelled, Instant, Zone};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use self::column::{Decoder, Fault, Wire};
use self::connect::Server;
use crate::stream::{Fill, PULSE, Sink};
use crate::{Error, Fetch, Mark, Since, aliases};

/// The signature, no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

pub fn read(fetch: &Fetch, sink: &Sink) -> Result<(), Error> {
    let server = Server::parse(&fetch.url, &fetch.root)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::Failed(format!("cannot start to read: {error}")))?;
    let outcome = runtime.block_on(async {
        let (client, connection) = unless_abandoned(sink, server.connect()).await?;
        let outcome = unless_abandoned(sink, copy(&client, fetch, sink)).await;
        if matches!(outcome, Err(Error::Cancelled(_))) {
            // A server that is still working out its first row would not notice that the connection had closed.
            let request = client.cancel_token();
            tokio::time::timeout(Duration::from_secs(2), request.cancel_query(server.tls())).await.ok();
        } else if outcome.is_ok() && tokio::time::timeout(PULSE, client.batch_execute("rollback")).await.is_ok() {
            // Saying goodbye keeps a complaint out of the server's log.
            drop(client);
            tokio::time::timeout(PULSE, connection).await.ok();
        }
        outcome
    });
    // The look-up of a host name cannot be stopped, and is not waited for.
    runtime.shutdown_background();
    outcome
}

async fn unless_abandoned<T>(sink: &Sink, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let mut work = pin!(work);
    while !sink.is_abandoned() {
        if let Ok(outcome) = tokio::time::timeout(PULSE, &mut work).await {
            return outcome;
        }
    }
    Err(Cancelled::Interrupted.into())
}

async fn copy(client: &Client, fetch: &Fetch, sink: &Sink) -> Result<(), Error> {
    // At `read committed` the snapshot is taken after the locks that `prepare` waits for. An earlier one would see a
    // table that was truncated and refilled during that wait as empty. The settings fix how values are spelt as text.
    let begin = format!(
        "begin isolation level read committed read only; set local timezone = '{}'; set local datestyle = iso; \
         set local intervalstyle = iso_8601; set local extra_float_digits = 3; set local bytea_output = hex",
        fetch.zone.name()
    );
    client.batch_execute(&begin).await.map_err(refused)?;

    // The server prepares only one whole statement, so text that passes here cannot break out of the brackets below.
    let query = fetch.rows.statement();
    let statement = client.prepare(&query).await.map_err(refused)?;
    let columns = statement.columns();
    if columns.is_empty() || !statement.params().is_empty() {
        return Err(Error::not_a_query());
    }
    let names: Vec<String> = columns.iter().map(|column| column.name().to_owned()).collect();
    let (mut decoders, mut selected) = (Vec::new(), Vec::new());
    for (place, column) in columns.iter().enumerate() {
        let (decoder, cast) = Decoder::new(column.type_(), column.type_modifier());
        decoders.push(decoder);
        selected.push(format!("c{place}{cast}"));
    }
    let mut select = format!("select {} from ({query}) as fetched({})", selected.join(", "), aliases(names.len()));
    if let Some(since) = &fetch.since {
        let place = since.place(&names)?;
        let least = least_value(since, columns[place].type_(), fetch.zone)?;
        select += &format!(" where c{place} >= {least} or c{place} is null");
    }

    let copy = format!("copy ({select}{}) to stdout (format binary)", fetch.limit_clause());
    let mut messages = pin!(client.copy_out(&copy).await.map_err(refused)?);
    let send = |decoders: &mut [Decoder]| sink.send_columns(&names, decoders.iter_mut().map(Decoder::finish).collect());
    let (mut header, mut fill) = (Some(COPY_HEADER), Fill::default());
    // The server sends one row in each message, and the header with the first.
    while let Some(message) = messages.try_next().await.map_err(refused)? {
        let row =
            header.take().map_or(Some(&message[..]), |header| message.strip_prefix(header)).ok_or_else(garbled)?;
        if row == COPY_TRAILER {
            return send(&mut decoders);
        }
        decode_row(row, &mut decoders, &names)?;
        if fill.is_filled_by(row.len()) {
            send(&mut decoders)?;
        }
    }
    Err(garbled())
}

fn decode_row(row: &[u8], decoders: &mut [Decoder], names: &[String]) -> Result<(), Error> {
    let mut wire = Wire(row);
    if wire.take().map(u16::from_be_bytes).ok().map(usize::from) != Some(decoders.len()) {
        return Err(garbled());
    }
    for (decoder, name) in decoders.iter_mut().zip(names) {
        wire.cell().and_then(|cell| decoder.push(cell)).map_err(|fault| match fault {
            Fault::Garbled => garbled(),
            Fault::Unfit(problem) => Error::Value { column: name.clone(), problem: problem.into() },
        })?;
    }
    if wire.0.is_empty() { Ok(()) } else { Err(garbled()) }
}

/// A literal of the cursor's own type, so that an index on it can be used.
fn least_value(since: &Since, kind: &Type, zone: Zone) -> Result<String, Error> {
    let time = match since.value {
        Mark::Int(least) if [Type::INT2, Type::INT4, Type::INT8, Type::NUMERIC].contains(kind) => {
            return Ok(least.to_string());
        }
        Mark::Time(time) if [Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE].contains(kind) => time,
        _ => return Err(since.wrong_type()),
    };
    let least = match *kind {
        Type::TIMESTAMPTZ => time.utc().naive_utc(),
        Type::TIMESTAMP => least_local(time, zone),
        _ => {
            let date = time.date(zone);
            let is_past = Instant::midnight(date, zone) < time;
            date.succ_opt().filter(|_| is_past).unwrap_or(date).into()
        }
    };
    // The offset means nothing to the types that have no zone.
    Ok(match least.year() {
        ..1 => "'-infinity'".into(),
        year => format!("'{year:04}-{}+00'", least.format("%m-%d %H:%M:%S%.6f")),
    })
}

/// The least reading of the clock that is taken as `time` or later. One that the clocks skipped is taken with the
/// offset from before the change, so it can come after a greater one.
fn least_local(time: Instant, zone: Zone) -> NaiveDateTime {
    let local = time.utc().with_timezone(&zone).naive_local();
    let earlier_offset = (time.utc() - TimeDelta::days(1)).with_timezone(&zone).offset().fix();
    let skipped = time.utc().with_timezone(&earlier_offset).naive_local();
    if Instant::from_local(skipped, zone) >= time { local.min(skipped) } else { local }
}

fn garbled() -> Error {
    Error::Failed("PostgreSQL sent rows that are cut short or not in its binary format".into())
}

fn refused(error: tokio_postgres::Error) -> Error {
    let Some(reply) = error.as_db_error() else {
        return Error::Failed("the connection to PostgreSQL was lost before all the rows had arrived".into());
    };
    let says = |message: &str| format!("PostgreSQL says: {}", tidegate_core::words::printable(message));
    let message = reply.message();
    match reply.code().code().get(..2) {
        // Not supported, a write, an unknown schema, and errors of syntax, names and rights.
        Some("0A" | "25" | "3F" | "42") => Error::Settings(says(message)),
        // An error in the data goes on to quote the cell.
        Some("22") => Error::Failed(says(message.split('"').next().unwrap_or_default().trim_end_matches([':', ' ']))),
        _ => Error::Failed(says(message)),
    }
}
