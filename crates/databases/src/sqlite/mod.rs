//! Reads a table or query from a SQLite file.
//!
//! Invariant: the file is opened read-only and read in one transaction. Times are compared with the cursor as
//! instants, never as the text that they are stored in.

mod column;

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tidegate_core::words::{number, printable};

use self::column::{Decoder, instant, size};
use crate::stream::{Fill, PULSE, Sink};
use crate::{Error, Fetch, Mark, Rows, aliases};

pub fn read(fetch: &Fetch, sink: &Sink) -> Result<(), Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // The library's message would give the path, which is the URL.
    let connection = Connection::open_with_flags(file(fetch)?, flags)
        .map_err(|_| Error::Failed("cannot open the SQLite file; check its permissions".into()))?;
    let interrupt = connection.get_interrupt_handle();
    std::thread::scope(|scope| {
        let (_reading, finished) = channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(PULSE) == Err(RecvTimeoutError::Timeout) {
                if sink.is_abandoned() {
                    interrupt.interrupt();
                }
            }
        });
        select(&connection, fetch, sink)
    })
}

fn file(fetch: &Fetch) -> Result<PathBuf, Error> {
    let path = ["sqlite:///", "sqlite://", "sqlite:"].iter().find_map(|scheme| fetch.url.strip_prefix(scheme));
    let file = fetch.root.join(path.unwrap_or(&fetch.url)).canonicalize().ok().filter(|file| file.is_file());
    file.ok_or_else(|| {
        Error::Settings(
            "`database` is neither a `postgres://` URL nor a SQLite file that exists; a path starts from the \
             project's folder unless it is absolute, as in `sqlite:/data/shop.db` or `sqlite:////data/shop.db`"
                .into(),
        )
    })
}

fn select(connection: &Connection, fetch: &Fetch, sink: &Sink) -> Result<(), Error> {
    if matches!(fetch.rows, Rows::Query(_)) {
        // Otherwise a misspelt name in double quotes is read as a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map_err(refused)?;
    }
    connection.execute_batch("begin").map_err(refused)?;
    let query = fetch.rows.statement();
    let statement = connection.prepare(&query).map_err(refused)?;
    if !statement.readonly() || statement.column_count() == 0 || statement.parameter_count() > 0 {
        return Err(Error::not_a_query());
    }
    let names: Vec<String> = statement.column_names().map(String::from).collect();
    let with =
        format!("with \"fetched rows\"({}) as (select * from ({query}){})", aliases(names.len()), fetch.limit_clause());
    let declared = statement.columns().map(|column| column.decl_type().and_then(Decoder::declared)).collect();
    let mut decoders = decoders(connection, &with, declared)?;

    let (mut condition, mut least_time) = (String::new(), None);
    if let Some(since) = &fetch.since {
        let place = since.place(&names)?;
        match (&since.value, &decoders[place]) {
            // Text sorts after every number, so a stray value is read and refused, and not passed over.
            (Mark::Int(least), Decoder::Int(_) | Decoder::Float(_) | Decoder::Blank(_)) => {
                condition = format!("where c{place} >= {least} or c{place} is null");
            }
            (Mark::Time(least), Decoder::Timestamp(_) | Decoder::Date(_) | Decoder::Text(_) | Decoder::Blank(_)) => {
                least_time = Some((place, *least));
            }
            _ => return Err(since.wrong_type()),
        }
    }

    let select = format!("{with} select * from \"fetched rows\" {condition}");
    let mut statement = connection.prepare(&select).map_err(refused)?;
    let mut rows = statement.query([]).map_err(refused)?;
    let send = |decoders: &mut [Decoder]| sink.send_columns(&names, decoders.iter_mut().map(Decoder::finish).collect());
    let (mut fill, mut count) = (Fill::default(), 0);
    while let Some(row) = rows.next().map_err(refused)? {
        count += 1;
        let unfit = |place: usize, problem| Error::Value {
            column: names[place].clone(),
            problem: format!("cannot be read at row {}: {problem}", number(count)),
        };
        if let Some((place, least)) = least_time {
            let time = instant(row.get_ref(place).map_err(refused)?, fetch.zone);
            if time.map_err(|problem| unfit(place, problem))?.is_some_and(|time| time < least) {
                continue;
            }
        }
        let mut bytes = 0;
        for (place, decoder) in decoders.iter_mut().enumerate() {
            let value = row.get_ref(place).map_err(refused)?;
            bytes += size(value);
            decoder.push(value, fetch.zone).map_err(|problem| unfit(place, problem))?;
        }
        if fill.is_filled_by(bytes) {
            send(&mut decoders)?;
        }
    }
    send(&mut decoders)
}

/// A column whose declaration does not settle its type takes it from its values. Those behind the cursor count too,
/// so that the type does not change from one fetch to the next.
fn decoders(connection: &Connection, with: &str, declared: Vec<Option<Decoder>>) -> Result<Vec<Decoder>, Error> {
    let survey = |(place, decoder): (usize, &Option<Decoder>)| match decoder {
        Some(_) => "null".to_owned(),
        None => format!("group_concat(distinct typeof(c{place}))"),
    };
    let mut found = vec![None; declared.len()];
    if declared.iter().any(Option::is_none) {
        let surveys: Vec<String> = declared.iter().enumerate().map(survey).collect();
        let select = format!("{with} select {} from \"fetched rows\"", surveys.join(", "));
        let classes = |row: &rusqlite::Row| (0..surveys.len()).map(|place| row.get(place)).collect();
        found = connection.query_row(&select, [], classes).map_err(refused)?;
    }
    let decoder = |(declared, found): (Option<Decoder>, Option<String>)| {
        declared.unwrap_or_else(|| Decoder::holding(&found.unwrap_or_default()))
    };
    Ok(declared.into_iter().zip(found).map(decoder).collect())
}

fn refused(error: rusqlite::Error) -> Error {
    let says = |message: &str| format!("SQLite says: {}", printable(message));
    match &error {
        rusqlite::Error::MultipleStatement | rusqlite::Error::Empty => Error::not_a_query(),
        rusqlite::Error::SqlInputError { msg, .. } => Error::Settings(says(msg)),
        // This is the code of a mistake in the SQL.
        _ if error.sqlite_error_code() == Some(ErrorCode::Unknown) => Error::Settings(says(&error.to_string())),
        _ => Error::Failed(says(&error.to_string())),
    }
}
