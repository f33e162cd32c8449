//! Groups rows by a small number, in linear time, keeping their order within each group.

use std::ops::Range;

pub struct Runs {
    /// Where each group starts in `order`, and then where the last one ends.
    pub starts: Vec<u32>,
    pub order: Vec<u32>,
}

impl Runs {
    /// `groups` gives each row's group, which is below `count`.
    pub fn new(count: usize, groups: impl ExactSizeIterator<Item = u32> + Clone) -> Self {
        // Each group's cursor sits one place late, so that filling the group leaves it at the next one's start.
        let mut starts = vec![0; count + 2];
        groups.clone().for_each(|group| starts[group as usize + 2] += 1);
        (2..starts.len()).for_each(|place| starts[place] += starts[place - 1]);
        let mut order = vec![0; groups.len()];
        for (row, group) in groups.enumerate() {
            let cursor = &mut starts[group as usize + 1];
            order[*cursor as usize] = row as u32;
            *cursor += 1;
        }
        starts.pop();
        Self { starts, order }
    }

    pub fn rows(&self, group: usize) -> &[u32] {
        &self.order[run(&self.starts, group)]
    }
}

#[inline]
pub fn run(starts: &[u32], group: usize) -> Range<usize> {
    starts[group] as usize..starts[group + 1] as usize
}

pub fn runs(starts: &[u32]) -> impl Iterator<Item = Range<usize>> {
    starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
}
