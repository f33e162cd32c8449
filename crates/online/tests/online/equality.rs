//! After every change, each value is the very one that the offline join gives.

use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tidegate_core::{Cancel, Digest, Instant, Memory, Size};
use tidegate_online::{Ask, Differences, Embedded, Header, Lookups, Place, Sieve, Update};
use tidegate_overflow::Sorter;
use tidegate_temporal::{Asks, Cell, EventRows, History, Join, Own, Revisions};

use crate::rows::{Row, events, revisions, shape, times};

const STEPS: u64 = 6;

struct Trial {
    random: ChaCha8Rng,
    lookups: Lookups,
    horizon: Instant,
    _folder: tempfile::TempDir,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (mut random, folder) = (ChaCha8Rng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let lengths = [&[][..], &[40, 700], &[700], &[2000]][seed as usize % 4];
        let (ttl, max_lag) = (random.random_bool(0.5).then_some(60), random.random_bool(0.3).then_some(2));
        let store = Embedded(folder.path().to_owned()).store("group");
        Self {
            random,
            lookups: Lookups::new(store, shape(lengths, ttl, max_lag), Digest(0)),
            horizon: Instant(0),
            _folder: folder,
        }
    }

    fn rows(&mut self, keys: i64) -> Vec<Row> {
        let count = *[1, 20, 400, 1500].choose(&mut self.random).unwrap();
        (0..count).map(|_| Row::any(&mut self.random, keys)).collect()
    }

    /// As a run makes one, or as a push does.
    fn update(&self, step: u64) -> Update<'_> {
        let (store, after) = (
            &*self.lookups.store,
            Header { horizon: self.horizon, tables: Digest((step / 2).into()), ..Header::default() },
        );
        store
            .header()
            .unwrap()
            .map_or_else(|| Update::fill(store, after).unwrap(), |before| Update::change(store, before, after))
    }

    fn compare(&mut self, table: &[Row], past: &[Row], seed: u64) {
        let own = *[Own::Unrelated, Own::Key, Own::SameTime].choose(&mut self.random).unwrap();
        let ask = |_| {
            // A row's own entity, key and time, or a time at which a row enters or leaves a window.
            let row = table.choose(&mut self.random).cloned().unwrap_or_else(|| Row::any(&mut self.random, 1));
            let at =
                row.time.unwrap_or(1100) + [0, 0, 1, 30, 40, 41, 60, 61, 700, 701].choose(&mut self.random).unwrap();
            (row.entity, at.max(self.horizon.0), row.key)
        };
        let asked: Vec<_> = (0..40).map(ask).collect();
        let asks = Asks {
            entity: vec![Arc::new(StringArray::from_iter(asked.iter().map(|ask| ask.0)))],
            time: times(asked.iter().map(|ask| Some(ask.1))),
            key: vec![Arc::new(Int64Array::from_iter_values(asked.iter().map(|ask| ask.2)))],
        };
        let (group, deleted) = (&self.lookups.shape.group, past.iter().map(|row| Some(row.is_delete)).collect());
        let past =
            Revisions { events: events(past), precedence: past.iter().map(|row| row.standing).collect(), deleted };
        let (join, history) =
            (Join::new(group, &[asks], own).unwrap(), History::new(std::slice::from_ref(&past)).unwrap());
        history.add(&events(table)).unwrap();
        join.add(&events(table), None).unwrap();
        join.add(&past.events, Some(&history.stands_to()[0])).unwrap();
        let offline: Vec<_> =
            join.finish(&Cancel::default()).unwrap()[0].iter().map(|array| Cell::all(array).unwrap()).collect();
        for (row, (entity, at, key)) in asked.into_iter().enumerate() {
            let entity = vec![entity.map_or(Cell::Null, |entity| Cell::Text(entity.to_owned()))];
            let ask = Ask { entity, at: Some(Instant(at)), may_be_late: true, own, key: vec![Cell::Int(key)] };
            let online =
                self.lookups.look_up(&Vec::from_iter(0..offline.len()), std::slice::from_ref(&ask), Instant(0));
            for ((online, offline), value) in online.unwrap().iter().zip(&offline).zip(&group.values) {
                // As text, which tells -0.0 from 0.0 and finds NaN equal to itself.
                assert_eq!(
                    format!("{:?}", online.value),
                    format!("{:?}", offline[row]),
                    "seed {seed}, {ask:?}, {value:?}"
                );
            }
        }
    }
}

#[test]
fn revised_rows_in_any_order_and_with_repeats() {
    for seed in 0..8 {
        let (mut trial, mut all) = (Trial::new(seed), Vec::<Row>::new());
        for step in 0..STEPS {
            let mut rows = trial.rows([30, 3000][seed as usize / 4 % 2]);
            all.extend(rows.clone());
            rows.extend(all.choose_multiple(&mut trial.random, 20).cloned());
            trial.horizon.0 += trial.random.random_range(0..250);
            let (shape, events) = (&trial.lookups.shape, EventRows::new(&events(&rows)).unwrap());
            let signs: Vec<_> =
                (0..rows.len()).filter_map(|row| shape.sign_of_life(&events, row, trial.horizon)).collect();
            trial.update(step).revise(shape, revisions(shape, &rows), signs).unwrap().finish(None).unwrap();

            all.sort_by_key(|row| (row.key, row.standing));
            let stands = |place: &usize| {
                !all[*place].is_delete && all.get(place + 1).is_none_or(|next| next.key != all[*place].key)
            };
            let (table, past): (Vec<usize>, Vec<usize>) = (0..all.len()).partition(stands);
            let [table, past] =
                [table, past].map(|places| Vec::from_iter(places.into_iter().map(|place| all[place].clone())));
            trial.compare(&table, &past, seed);
        }
    }
}

#[test]
fn rows_that_come_and_go() {
    for seed in 0..8 {
        let (mut trial, mut table, mut keys) = (Trial::new(seed), Vec::<Row>::new(), 0..);
        for step in 0..STEPS {
            let come: Vec<Row> =
                trial.rows(1).into_iter().zip(&mut keys).map(|(row, key)| Row { key, ..row }).collect();
            let share = *[0.0, 0.0, 0.01, 0.9].choose(&mut trial.random).unwrap();
            let gone: Vec<Row> = table.extract_if(.., |_| trial.random.random_bool(share)).collect();
            table.extend(come.clone());
            trial.horizon.0 += trial.random.random_range(0..250);
            let (shape, encoded) = (&trial.lookups.shape, |rows: &[Row]| EventRows::new(&events(rows)).unwrap());
            // The lesser leaves the sieve no room for some entities, and sends the events to disk.
            let memory =
                Memory::new(Some(Size([1000, 1 << 30][trial.random.random_range(0..2)])), std::env::temp_dir());
            let sieved = |rows: &[Row], only| {
                let (sieve, rows) = (Sieve::new(shape, trial.horizon, only, &memory), encoded(rows));
                sieve.note(&rows);
                let items = Sorter::new(&memory);
                items.add(sieve.pass(&rows)).unwrap();
                items
            };
            let differences = Differences::new(shape, trial.horizon);
            [(&gone, true), (&come, false)]
                .into_iter()
                .for_each(|(rows, have_gone)| differences.add(&encoded(rows), have_gone));
            let (update, owners) = (trial.update(step * 2), differences.owners());
            let update = match gone.is_empty() {
                true => update.add(shape, sieved(&come, None)),
                false => update.replace(shape, owners.clone(), sieved(&table, Some(&owners))),
            };
            update.unwrap().finish(None).unwrap();
            trial.compare(&table, &[], seed);
        }
    }
}
