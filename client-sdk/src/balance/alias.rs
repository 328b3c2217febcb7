//! Weighted random draws in constant time, by the alias method.

/// Each slot is equally likely, and is split between its own index and at most one other.
#[derive(Debug, Default)]
pub(super) struct AliasTable {
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    own_share: f64,
    other: usize,
}

impl AliasTable {
    /// The weights must average 1.
    pub(super) fn new(weights: &[f64]) -> Self {
        let slot = |(other, &own_share)| Slot { own_share, other };
        let mut slots: Vec<_> = weights.iter().enumerate().map(slot).collect();
        let (mut light, mut heavy): (Vec<_>, Vec<_>) =
            (0..slots.len()).partition(|&index| weights[index] < 1.0);
        while let (Some(filled), Some(&donor)) = (light.pop(), heavy.last()) {
            slots[filled].other = donor;
            slots[donor].own_share -= 1.0 - slots[filled].own_share;
            if slots[donor].own_share < 1.0 {
                light.extend(heavy.pop());
            }
        }
        Self { slots }
    }

    pub(super) fn draw(&self) -> usize {
        let index = fastrand::usize(..self.slots.len());
        let slot = &self.slots[index];
        if fastrand::f64() < slot.own_share { index } else { slot.other }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_index_owns_exactly_its_weight(raw in prop::collection::vec(1u32..1000, 1..40)) {
            let mean = f64::from(raw.iter().sum::<u32>()) / raw.len() as f64;
            let weights: Vec<_> = raw.iter().map(|&weight| f64::from(weight) / mean).collect();
            let mut owned = vec![0.0; weights.len()];
            for (index, slot) in AliasTable::new(&weights).slots.iter().enumerate() {
                owned[index] += slot.own_share.min(1.0);
                owned[slot.other] += 1.0 - slot.own_share.min(1.0);
            }
            for (owned, weight) in owned.iter().zip(&weights) {
                prop_assert!((owned - weight).abs() < 1e-9, "{owned} for {weight}");
            }
        }
    }
}
