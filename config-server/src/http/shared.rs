//! Lets equal replies that are being sent share one copy, so that many slow readers of a large file hold it once.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// Smaller replies fit in a socket's buffer, and are gone at once.
const LARGE: usize = 256 << 10;

static BEING_SENT: Mutex<Vec<Weak<Vec<u8>>>> = Mutex::new(Vec::new());

struct Reply(Arc<Vec<u8>>);

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// `body`, or else an equal one that is in memory already. Comparing them blocks.
pub(super) fn share(body: Vec<u8>) -> Bytes {
    if body.len() < LARGE {
        return body.into();
    }
    let mut being_sent = BEING_SENT.lock();
    being_sent.retain(|other| other.strong_count() > 0);
    let equal = being_sent.iter().filter_map(Weak::upgrade).find(|other| **other == body);
    let shared = equal.unwrap_or_else(|| {
        let body = Arc::new(body);
        being_sent.push(Arc::downgrade(&body));
        body
    });
    Bytes::from_owner(Reply(shared))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_replies_share_memory() {
        let [first, equal, other] = [1, 1, 2].map(|byte| share(vec![byte; LARGE]));
        assert_eq!(first.as_ptr(), equal.as_ptr());
        assert_eq!((first[0], other[0]), (1, 2));
    }
}
