//! What a hot entity costs, counted in pages; and what readers see of writes, crashes and old copies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Digest, Duration, Instant};
use tidegate_online::{
    Ask, Draft, Embedded, Error, Header, Lookups, Place, Result, Shape, Store, Update, Values, Writes,
};
use tidegate_temporal::{Cell, EventRows, Value};

use crate::rows::{Row, events, revisions, shape};

/// Counts the keys that are read and written, and fails writes once it has had its number.
struct Metered(Box<dyn Store>, Arc<Meter>);

#[derive(Default)]
struct Meter {
    keys: AtomicUsize,
    writes_left: AtomicUsize,
}

impl Store for Metered {
    fn get(&self, keys: &[&[u8]]) -> Result<(Header, Values)> {
        self.1.keys.fetch_add(keys.len(), SeqCst);
        self.0.get(keys)
    }

    fn write(&self, before: &Header, after: &Header, writes: &Writes) -> Result<()> {
        self.1.keys.fetch_add(writes.len(), SeqCst);
        self.1.writes_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).map_err(|_| Error::Damaged)?;
        self.0.write(before, after, writes)
    }

    fn draft(&self) -> Result<Box<dyn Draft + '_>> {
        self.0.draft()
    }
}

/// The latest int, and the count, sum and distinct count of ints over all time.
fn lookups(folder: &tempfile::TempDir) -> (Lookups, Arc<Meter>) {
    let over = |aggregate| Value { input: Some(0), window: Some(Window { aggregate, length: Duration(1_000_000) }) };
    let mut shape: Shape = shape(&[], None, None);
    shape.group.values.truncate(1);
    shape.group.values.extend([Aggregate::Count, Aggregate::Sum, Aggregate::CountDistinct].map(over));
    let meter = Arc::new(Meter { writes_left: usize::MAX.into(), ..Meter::default() });
    (
        Lookups::new(
            Box::new(Metered(Embedded(folder.path().to_owned()).store("group"), meter.clone())),
            shape,
            Digest(0),
        ),
        meter,
    )
}

fn row(key: i64, time: i64, int: i64) -> Row {
    let (entity, standing) = (Some("hot"), time.cast_unsigned());
    Row {
        entity,
        key,
        standing,
        is_delete: false,
        time: Some(time),
        known: Some(time),
        int: Some(int),
        float: None,
        text: None,
    }
}

fn merge(lookups: &Lookups, rows: &[Row]) -> Result<()> {
    let (store, shape) = (&*lookups.store, &lookups.shape);
    let update = match store.header()? {
        Some(header) => Update::change(store, header, header),
        None => Update::fill(store, Header::default())?,
    };
    update.revise(shape, revisions(shape, rows), vec![])?.finish(None).map(drop)
}

fn ints(lookups: &Lookups, at: i64) -> Result<Vec<i64>> {
    let answers = lookups.look_up(&[0, 1, 2, 3], &[Ask::of(vec![Cell::Text("hot".to_owned())])], Instant(at))?;
    Ok(answers.iter().map(|answer| if let Cell::Int(int) = answer.value { int } else { -1 }).collect())
}

#[test]
fn a_hot_entity_costs_a_few_pages_to_read_and_to_push_to() {
    let folder = tempfile::tempdir().unwrap();
    let (lookups, meter) = lookups(&folder);
    // Its three trees have more than 1,500 pages.
    merge(&lookups, &Vec::from_iter((0..40_000).map(|n| row(n, n, n / 2)))).unwrap();
    let cost = |work: &dyn Fn()| {
        meter.keys.store(0, SeqCst);
        work();
        assert!(meter.keys.load(SeqCst) <= 40, "it touched {} keys", meter.keys.load(SeqCst));
    };
    cost(&|| assert_eq!(ints(&lookups, 40_000).unwrap(), [19_999, 40_000, 19_999 * 20_000, 20_000]));
    cost(&|| assert_eq!(ints(&lookups, 1_030_001).unwrap(), [19_999, 9_999, 34_999 * 5_000 - 15_000, 5_000]));
    cost(&|| merge(&lookups, &[row(40_000, 40_000, 7)]).unwrap());
    cost(&|| assert_eq!(ints(&lookups, 40_000).unwrap(), [7, 40_000, 19_999 * 20_000, 20_000]));
    cost(&|| merge(&lookups, &[row(100, 40_001, -1)]).unwrap());
    cost(&|| assert_eq!(ints(&lookups, 40_002).unwrap(), [-1, 40_001, 19_999 * 20_000 + 7 - 50 - 1, 20_001]));
}

#[test]
fn so_does_one_key_that_is_revised_without_end() {
    let folder = tempfile::tempdir().unwrap();
    let (lookups, meter) = lookups(&folder);
    merge(&lookups, &Vec::from_iter((0..10_000).map(|n| row(1, n, n)))).unwrap();
    meter.keys.store(0, SeqCst);
    merge(&lookups, &[row(1, 10_000, 5)]).unwrap();
    assert_eq!(ints(&lookups, 10_001).unwrap(), [5, 1, 5, 1]);
    assert!(meter.keys.load(SeqCst) <= 60, "it touched {} keys", meter.keys.load(SeqCst));
}

#[test]
fn a_reader_sees_whole_states_while_pages_and_whole_stores_are_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let ((writer, _), (reader, _), is_over) = (lookups(&folder), lookups(&folder), AtomicBool::new(false));
    let rows = Vec::from_iter((0..340).map(|n| row(n, n, n)));
    merge(&writer, &rows[..300]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut least = 300;
            while !is_over.load(SeqCst) {
                let found = ints(&reader, 1000).unwrap();
                let count = found[1].max(least);
                assert_eq!(found, [count - 1, count, count * (count - 1) / 2, count]);
                least = count;
            }
        });
        for end in 301..=340 {
            merge(&writer, &rows[end - 1..end]).unwrap();
            if end % 8 == 0 {
                let (fill, rows) =
                    (Update::fill(&*writer.store, Header::default()).unwrap(), revisions(&writer.shape, &rows[..end]));
                fill.revise(&writer.shape, rows, vec![]).unwrap().finish(None).unwrap();
            }
        }
        is_over.store(true, SeqCst);
    });
    assert_eq!(ints(&reader, 1000).unwrap()[1], 340);
}

#[test]
fn an_update_that_is_cut_short_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let (lookups, meter) = lookups(&folder);
    merge(&lookups, &[row(0, 0, 0)]).unwrap();
    meter.writes_left.store(1, SeqCst);
    assert!(merge(&lookups, &Vec::from_iter((1..5000).map(|n| row(n, n, n)))).is_err());
    assert!(lookups.header().unwrap().is_partial);
    assert_eq!(ints(&lookups, 9000).unwrap(), [0, 1, 0, 1]);
}

#[test]
fn an_entity_may_be_longer_than_a_key_of_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let (lookups, _) = lookups(&folder);
    let names = ["x", "y"].map(|last| &*format!("{}{last}", "long".repeat(500)).leak());
    let rows =
        EventRows::new(&events(&[0, 1].map(|n| Row { entity: Some(names[n]), ..row(n as i64, 1, n as i64) }))).unwrap();
    let items: Vec<_> = (0..2).flat_map(|row| lookups.shape.event(&rows, row)).collect();
    Update::fill(&*lookups.store, Header::default()).unwrap().add(&lookups.shape, items).unwrap().finish(None).unwrap();
    let answers =
        lookups.look_up(&[0], &names.map(|name| Ask::of(vec![Cell::Text(name.to_owned())])), Instant(5)).unwrap();
    assert_eq!([&answers[0].value, &answers[1].value], [&Cell::Int(0), &Cell::Int(1)]);
}
