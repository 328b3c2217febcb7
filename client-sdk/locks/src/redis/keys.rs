//! Where a lock lives in Redis. The layout is Redisson's.

const COUNTER: &str = "redisson_lock_token";
const CHANNEL: &str = "redisson_lock__channel";
const ESCAPED: &str = "{muster_lock:";

pub(super) const SLOTS: u16 = 16384;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Keys {
    /// A hash whose one field names the holder, and whose time to live is the lease.
    pub(super) lock: String,
    /// The last fencing token.
    pub(super) counter: String,
    /// Where a release is announced.
    pub(super) channel: String,
    pub(super) slot: u16,
}

impl Keys {
    /// A name is its own key, unless that would clash with another lock's keys, or put its counter
    /// on another node of a cluster. Redisson cannot use such names either.
    pub(super) fn of(name: &str, clustered: bool) -> Self {
        let keys = Self::verbatim(name.to_owned());
        let reserved = name.starts_with(ESCAPED)
            || name.strip_prefix(COUNTER).is_some_and(|rest| rest.starts_with(':'));
        let scattered = clustered && hashed_part(&keys.counter) != hashed_part(name);
        if reserved || scattered {
            return Self::verbatim(format!("{ESCAPED}{}}}", hex::encode(name)));
        }
        keys
    }

    fn verbatim(lock: String) -> Self {
        let beside = |prefix| match lock.contains('{') {
            true => [prefix, ":", &lock].concat(),
            false => [prefix, ":{", &lock, "}"].concat(),
        };
        Self { counter: beside(COUNTER), channel: beside(CHANNEL), slot: slot(&lock), lock }
    }
}

pub(super) fn slot(key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hashed_part(key).as_bytes()) % SLOTS
}

fn hashed_part(key: &str) -> &str {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    #[test]
    fn follows_redissons_layout() {
        let Keys { lock, counter, channel, slot } = Keys::of("foo", true);
        assert_eq!(
            [lock, counter, channel],
            ["foo", "redisson_lock_token:{foo}", "redisson_lock__channel:{foo}"]
        );
        assert_eq!(slot, 12182);
        assert_eq!(Keys::of("cart:{7}", true).counter, "redisson_lock_token:cart:{7}");
        assert_eq!(Keys::of("a}b", false).lock, "a}b");
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_locks_keys_share_a_slot_and_are_no_other_locks(name in "[a{}]{0,6}") {
            let keys = Keys::of(&name, true);
            assert_eq!([slot(&keys.counter), slot(&keys.channel)], [keys.slot; 2]);
            assert_ne!(Keys::of(&keys.counter, true).lock, keys.counter);
            assert_eq!(Keys::of(&keys.lock, true).lock == keys.lock, keys.lock == name);
        }
    }
}
