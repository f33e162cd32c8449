//! Takes a list a little at a time, so that only a little is in memory.

use rayon::prelude::*;

/// Cuts a list into runs that each weigh at most `most`, or are one item.
pub fn lots<T>(mut items: &[T], most: usize, weight: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut lots = Vec::new();
    while !items.is_empty() {
        let totals = items.iter().scan(0, |total, item| {
            *total += weight(item);
            Some(*total)
        });
        let lot;
        (lot, items) = items.split_at(totals.take_while(|total| *total <= most).count().max(1));
        lots.push(lot);
    }
    lots
}

/// What `work` makes of each item, in order, with one item in hand for each thread. A plain parallel iterator starts on
/// another item whenever a thread waits within one, and so may have any number in memory.
pub fn in_turns<I: Send, T: Send, E: Send>(
    items: Vec<I>,
    work: impl Fn(I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let each = items.into_iter().enumerate().par_bridge().map(|(place, item)| Ok((place, work(item)?)));
    let mut made: Vec<(usize, T)> = each.collect::<Result<_, E>>()?;
    made.sort_unstable_by_key(|(place, _)| *place);
    Ok(made.into_iter().map(|(_, made)| made).collect())
}
