//! Where a lock lives in ZooKeeper.

/// Holds the locks whose names are no paths.
const ESCAPED: &str = "muster-escaped";
/// Starts the name of every node that Curator, or this module, queues with.
pub(super) const CONTENDER: &str = "_c_";

/// The path of the lock `name`, under `root`, which is empty or a path.
///
/// A name that is a path, with or without its first slash, is that path, as Curator's users expect.
/// Any other gets a node that no path can reach.
pub(super) fn of(root: &str, name: &str) -> String {
    let relative = name.strip_prefix('/').unwrap_or(name);
    let reserved = matches!(relative.split('/').next(), Some(ESCAPED | "zookeeper"));
    match is_usable(relative) && !reserved {
        true => format!("{root}/{relative}"),
        false => format!("{root}/{ESCAPED}/x{}", hex::encode(name)),
    }
}

/// Whether ZooKeeper takes this path, less its first slash, and no lock would mistake it for a
/// contender.
pub(super) fn is_usable(relative: &str) -> bool {
    // Java sees a character beyond U+FFFF as two surrogates, which it refuses.
    let allowed = |c| matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}');
    let is_node = |node: &str| !matches!(node, "" | "." | "..") && !node.starts_with(CONTENDER);
    relative.chars().all(allowed) && relative.split('/').all(is_node)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    #[test]
    fn a_path_is_itself() {
        assert_eq!(of("", "/locks/cart:7"), "/locks/cart:7");
        assert_eq!(of("/shop", "größe 50%"), "/shop/größe 50%");
    }

    #[test]
    fn other_names_are_escaped() {
        assert_eq!(of("", ""), "/muster-escaped/x");
        assert_eq!(of("", "a/"), "/muster-escaped/x612f");
        for name in ["/", "a//b", "..", "a/./b", "a\0", "🔒", "zookeeper/quota", "a/_c_b"] {
            assert!(of("", name).starts_with("/muster-escaped/x"), "{name:?}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_name_gets_a_usable_path_of_its_own(name in "[a./\u{0}🔒]{0,6}") {
            let path = of("", &name);
            assert!(is_usable(&path[1..]));
            let is_verbatim = path[1..] == *name.strip_prefix('/').unwrap_or(&name);
            assert_eq!(of("", &path) == path, is_verbatim);
        }
    }
}
