//! The buckets of a latency histogram: log-linear, in microseconds. Every breaker and the aggregator use the same
//! ones, so histograms merge by adding their counts.

use std::time::Duration;

/// Each doubling is cut in 2^5 buckets, so a bucket's middle is within 1.6 % of its values.
const PRECISION: u32 = 5;
/// About 71 minutes. Longer calls are counted here.
const LONGEST: u64 = u32::MAX as u64;
/// How many buckets there are.
pub const BUCKETS: usize = bucket_of(LONGEST) + 1;

/// The index of the bucket that holds a time.
#[inline]
pub const fn bucket_of(micros: u64) -> usize {
    let micros = if micros > LONGEST { LONGEST } else { micros };
    let shift = (micros | 1 << PRECISION).ilog2() - PRECISION;
    (((shift as u64) << PRECISION) + (micros >> shift)) as usize
}

/// The time that stands for all those in a bucket.
pub fn middle(bucket: usize) -> Duration {
    let bucket = bucket as u64;
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let lowest = (bucket - (shift << PRECISION)) << shift;
    Duration::from_micros(lowest + (1 << shift) / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_is_near_the_middle_of_its_bucket() {
        let mut rng = fastrand::Rng::with_seed(1);
        let spread = (0..20_000).map(|_| rng.u64(0..=LONGEST) >> rng.u32(0..32));
        for micros in (0..5_000).chain(spread).chain([LONGEST]) {
            let middle = middle(bucket_of(micros)).as_micros() as u64;
            assert!(middle.abs_diff(micros) <= micros / 64, "{micros} is reported as {middle}");
        }
        assert_eq!(bucket_of(u64::MAX), BUCKETS - 1);
    }
}
