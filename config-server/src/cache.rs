//! Caches that hold all that their limit says, which one of several shards may not.

use std::{hash::Hash, sync::Arc};

use quick_cache::{DefaultHashBuilder, Options, OptionsBuilder, UnitWeighter, Weighter, sync};

/// Says roughly how many bytes a cached value keeps alive.
pub(crate) trait Weigh {
    fn weight(&self) -> usize;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ByWeight;

impl<K, V: Weigh> Weighter<K, Arc<V>> for ByWeight {
    fn weight(&self, _: &K, value: &Arc<V>) -> u64 {
        value.weight() as u64
    }
}

pub(crate) type Cache<K, V> = sync::Cache<K, Arc<V>, ByWeight>;

pub(crate) fn holding<K: Eq + Hash, V: Weigh>(bytes: u64) -> Cache<K, V> {
    let options = one_shard(1024, bytes);
    Cache::with_options(options, ByWeight, DefaultHashBuilder::default(), Default::default())
}

pub(crate) fn counting<K: Eq + Hash, V: Clone>(entries: usize) -> sync::Cache<K, V> {
    let options = one_shard(entries, entries as u64);
    sync::Cache::with_options(
        options,
        UnitWeighter,
        DefaultHashBuilder::default(),
        Default::default(),
    )
}

fn one_shard(entries: usize, weight: u64) -> Options {
    let mut options = OptionsBuilder::new();
    options.shards(1).estimated_items_capacity(entries).weight_capacity(weight);
    options.build().expect("both capacities are set")
}
