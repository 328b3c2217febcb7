//! The single view that a config server makes of several sources.

use indexmap::IndexMap;

use crate::{Properties, Property};

/// Merges sources as Spring Cloud Config does for its `.yml`, `.properties` and `.json` views.
///
/// Keys with a `[` are grouped by the text before it, and the highest source that has a group supplies all of it, so
/// a short list replaces a long one. Each key or group stays where its lowest source put it, groups after plain keys.
pub fn merge<'a>(
    highest_first: impl DoubleEndedIterator<Item = &'a Properties>,
) -> IndexMap<&'a str, &'a Property> {
    let mut merged = IndexMap::new();
    let mut groups = IndexMap::new();
    for source in highest_first.rev() {
        let mut own_groups: IndexMap<&str, Vec<_>> = IndexMap::new();
        for (key, property) in source {
            match key.split_once('[') {
                Some((group, _)) => {
                    own_groups.entry(group).or_default().push((key.as_str(), property))
                }
                None => merged.extend([(key.as_str(), property)]),
            }
        }
        groups.extend(own_groups);
    }
    merged.extend(groups.into_values().flatten());
    merged.shift_remove("spring.profiles");
    merged
}
