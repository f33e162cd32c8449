//! Keeps the samples of lots within `memory`. Each is small, but a load may have thousands of files or partitions.

use tidegate_overflow::{HeldWords, Holder, Reserved};
use tidegate_profile::{Profile, Profiler};

use super::Tally;
use crate::Result;

/// The room that a tally's profiler has, and the parts of its sample for which there was none.
#[derive(Default)]
pub(super) struct Samples {
    rooms: Vec<Reserved>,
    packed: Vec<HeldWords>,
}

impl Samples {
    pub fn merge(&mut self, other: Self) {
        self.rooms.extend(other.rooms);
        self.packed.extend(other.packed);
    }
}

impl Tally {
    /// For a tally that will wait for the end of the load.
    pub fn hold(&mut self, holder: &Holder) -> Result<()> {
        let Some(profiler) = &mut self.profiler else { return Ok(()) };
        match holder.reserve(profiler.bytes()) {
            Some(room) => self.samples.rooms.push(room),
            None => self.samples.packed.push(holder.hold(profiler.pack_sample())?),
        }
        Ok(())
    }

    /// The profile, if there is one and it is `wanted`. The sample is freed either way.
    pub(super) fn take_profile(&mut self, wanted: bool) -> Result<Option<Profile>> {
        self.profiler.take_if(|_| !wanted);
        Ok(self.take_profiler()?.map(Profiler::finish))
    }

    /// With all of its sample.
    pub(super) fn take_profiler(&mut self) -> Result<Option<Profiler>> {
        let samples = std::mem::take(&mut self.samples);
        let Some(mut profiler) = self.profiler.take() else { return Ok(None) };
        for packed in &samples.packed {
            profiler.unpack_sample(&packed.words()?);
        }
        Ok(Some(profiler))
    }
}
