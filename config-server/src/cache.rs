//! Bounded caches. Each has one shard, since with several a cache may evict before it reaches its limit.

use std::{hash::Hash, sync::Arc};

use quick_cache::{OptionsBuilder, UnitWeighter, Weighter, sync};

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

pub(crate) fn by_weight<K: Eq + Hash, V: Weigh>(bytes: u64) -> Cache<K, V> {
    one_shard(1024, bytes, ByWeight)
}

pub(crate) fn by_count<K: Eq + Hash, V: Clone>(entries: usize) -> sync::Cache<K, V> {
    one_shard(entries, entries as u64, UnitWeighter)
}

fn one_shard<K: Eq + Hash, V: Clone, W: Weighter<K, V> + Clone>(
    entries: usize,
    weight: u64,
    weighter: W,
) -> sync::Cache<K, V, W> {
    let mut options = OptionsBuilder::new();
    options.shards(1).estimated_items_capacity(entries).weight_capacity(weight);
    let options = options.build().expect("both capacities are set");
    sync::Cache::with_options(options, weighter, Default::default(), Default::default())
}
