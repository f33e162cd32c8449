//! Holds cells that arrive a row at a time until there are enough to read a column at a time.

use crate::cells::{Origin, Texts};
use crate::fault::{Place, Stop};
use crate::rows::Rows;

#[derive(Default)]
pub struct Table {
    /// By the numbers that [`Rows::column`] gives.
    columns: Vec<Texts>,
    places: Vec<Option<Place>>,
    bytes: usize,
}

impl Table {
    /// False if the row already has a cell in that column.
    pub fn set(&mut self, column: usize, text: &str, origin: Origin) -> bool {
        if column >= self.columns.len() {
            self.columns.resize_with(column + 1, Texts::default);
        }
        self.bytes += text.len();
        self.columns[column].set(self.places.len(), text, origin)
    }

    pub fn drop_row(&mut self) {
        self.columns.iter_mut().for_each(|texts| texts.truncate(self.places.len()));
    }

    pub fn end_row(&mut self, place: Place, rows: &mut Rows) -> Result<(), Stop> {
        self.places.push(Some(place));
        if self.places.len() >= rows.batch_rows().min(1024).min(rows.task.reader.room()) || self.bytes > 1 << 20 {
            self.flush(rows)
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self, rows: &mut Rows) -> Result<(), Stop> {
        let empty = Texts::default();
        rows.extend(self.places.len(), 0, |column| self.columns.get(column).unwrap_or(&empty).at(&self.places))?;
        self.places.clear();
        self.drop_row();
        self.bytes = 0;
        Ok(())
    }
}
