//! A cache that is bounded by the size of what it holds.

use std::{hash::Hash, sync::Arc};

use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter, sync};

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
    // An entry must fit in its shard, so with one shard the largest files are cached too.
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(1024)
        .weight_capacity(bytes)
        .build()
        .expect("both capacities are set");
    Cache::with_options(options, ByWeight, DefaultHashBuilder::default(), Default::default())
}
