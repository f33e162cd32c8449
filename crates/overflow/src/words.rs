//! A list of words, such as hashes, that is in memory or on disk.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ToByteSlice;
use tidegate_core::Stretch;

use crate::{Hold, Holder, Reserved, Result};

pub struct HeldWords(Place);

enum Place {
    Memory { words: ScalarBuffer<u64>, _room: Reserved },
    Disk(Holder, Stretch),
}

impl Hold for Vec<u64> {
    type Held = HeldWords;

    fn held_by(mut self, holder: &Holder) -> Result<HeldWords> {
        Ok(HeldWords(match holder.reserve(size_of_val(&*self)) {
            Some(_room) => {
                self.shrink_to_fit();
                Place::Memory { words: self.into(), _room }
            }
            None => Place::Disk(holder.clone(), holder.scratch()?.add(self.to_byte_slice())?),
        }))
    }
}

impl HeldWords {
    pub fn words(&self) -> Result<ScalarBuffer<u64>> {
        Ok(match &self.0 {
            Place::Memory { words, .. } => words.clone(),
            Place::Disk(holder, stretch) => {
                holder.scratch()?.get(*stretch)?.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect()
            }
        })
    }
}
