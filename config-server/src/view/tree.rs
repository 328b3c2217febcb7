//! Rebuilds a tree from flat keys such as `a.b[0]`, for the YAML and JSON views, with limits on its size.

use std::collections::HashSet;

use indexmap::IndexMap;
use muster_properties::Value;

use super::ViewError;

const MAX_DEPTH: usize = 200;
/// The names and indexes in all of one view's keys. Each may take a map of its own, of some 350 bytes.
const MAX_PARTS: usize = 1_000_000;
/// The nulls that may pad one view's lists. A map keyed by port numbers reads as a list of up to 65,536.
const MAX_PADDING: usize = 200_000;

#[derive(Debug, Default, serde::Serialize)]
#[serde(untagged)]
pub(super) enum Node<'a> {
    #[default]
    Null,
    Leaf(Value),
    List(Vec<Node<'a>>),
    Map(Box<IndexMap<&'a str, Node<'a>>>),
}

#[derive(Clone, Copy, Debug)]
enum Step<'a> {
    Name(&'a str),
    Index(usize),
}

/// A step, and the offset in its key at which it ends.
type Part<'a> = (Step<'a>, usize);

pub(super) fn build<'a>(values: &IndexMap<&'a str, Value>) -> Result<Node<'a>, ViewError> {
    let refuse =
        |key: &str, reason| ViewError::Key { key: key.chars().take(200).collect(), reason };
    let (mut keys, mut all_parts) = (Vec::with_capacity(values.len()), 0);
    for &key in values.keys() {
        let parts = split(key).map_err(|reason| refuse(key, reason))?;
        all_parts += parts.len();
        if all_parts > MAX_PARTS {
            return Err(ViewError::Limit { limit: MAX_PARTS, what: "parts in all its keys" });
        }
        keys.push((key, parts));
    }
    let mut lists = HashSet::new();
    for (key, parts) in &keys {
        let before_index = parts.windows(2).filter(|pair| matches!(pair[1].0, Step::Index(_)));
        lists.extend(before_index.map(|pair| &key[..pair[0].1]));
    }
    let mut root = Node::Map(Box::default());
    let mut padding = 0;
    for ((key, parts), value) in keys.iter().zip(values.values()) {
        let is_taken = |prefix: &str, next: Step<'_>| {
            values.contains_key(prefix) || (matches!(next, Step::Name(_)) && lists.contains(prefix))
        };
        let mut node = &mut root;
        for step in around_clashes(key, parts, is_taken) {
            let child = node.enter(step, &mut padding);
            node = child.ok_or_else(|| {
                refuse(key, "has an index that takes the nulls in lists past 200000")
            })?;
        }
        *node = Node::Leaf(value.clone());
    }
    Ok(root)
}

/// One place cannot hold two things. A value outranks a list and a list a map, and the key that loses stays flat
/// beside the winner: `a` and `a.b`.
fn around_clashes<'a>(
    key: &'a str,
    parts: &[Part<'a>],
    is_taken: impl Fn(&str, Step<'a>) -> bool,
) -> Vec<Step<'a>> {
    let mut steps = Vec::with_capacity(parts.len());
    // The last name's place among the steps, and in the key.
    let (mut last_name, mut name_start) = (0, 0);
    for (number, &(step, end)) in parts.iter().enumerate() {
        if let Step::Name(name) = step {
            (last_name, name_start) = (steps.len(), end - name.len());
        }
        steps.push(step);
        let Some(&(next, _)) =
            parts.get(number + 1).filter(|(next, _)| is_taken(&key[..end], *next))
        else {
            continue;
        };
        steps.truncate(last_name);
        if let (Step::Index(_), Step::Name(_)) = (step, next) {
            steps.push(Step::Name(&key[name_start..end]));
        } else {
            steps.push(Step::Name(&key[name_start..]));
            break;
        }
    }
    steps
}

impl<'a> Node<'a> {
    /// The child at `step`, which is made if need be. `None` if that would take too much padding.
    fn enter(&mut self, step: Step<'a>, padding: &mut usize) -> Option<&mut Self> {
        match (&*self, step) {
            (Self::Map(_), Step::Name(_)) | (Self::List(_), Step::Index(_)) => {}
            (_, Step::Name(_)) => *self = Self::Map(Box::default()),
            (_, Step::Index(_)) => *self = Self::List(Vec::new()),
        }
        match (self, step) {
            (Self::Map(map), Step::Name(name)) => Some(map.entry(name).or_default()),
            (Self::List(list), Step::Index(index)) => {
                *padding += index.saturating_sub(list.len());
                if *padding > MAX_PADDING {
                    return None;
                }
                list.resize_with(list.len().max(index + 1), Self::default);
                list.get_mut(index)
            }
            _ => None,
        }
    }
}

/// Splits a key at every dot, even within brackets, and at each number in brackets.
fn split(key: &str) -> Result<Vec<Part<'_>>, &'static str> {
    const MALFORMED: &str = "cannot be made into a tree";
    let mut steps = Vec::new();
    let mut start = 0;
    for part in key.split('.') {
        let is_last = start + part.len() == key.len();
        let name = &part[..first_index(part).unwrap_or(part.len())];
        if name.is_empty() && !(is_last && part.is_empty()) {
            return Err(MALFORMED);
        }
        let mut end = start + name.len();
        steps.push((Step::Name(name), end));
        for index in part[name.len()..].split_inclusive(']') {
            let digits = index.strip_prefix('[').and_then(|index| index.strip_suffix(']'));
            let digits = digits.filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
            let number: i32 = digits.and_then(|digits| digits.parse().ok()).ok_or(MALFORMED)?;
            end += index.len();
            steps.push((Step::Index(number.unsigned_abs() as usize), end));
        }
        if steps.len() > MAX_DEPTH {
            return Err("is nested more than 200 deep");
        }
        start = end + 1;
    }
    Ok(steps)
}

/// Where the first bracket opens that holds what Java takes for an `int`.
fn first_index(part: &str) -> Option<usize> {
    let mut start = 0;
    part.split_inclusive(']').find_map(|piece| {
        let (offset, open) = (start, piece.rfind('['));
        start += piece.len();
        piece.strip_suffix(']')?[open? + 1..].parse::<i32>().ok().and(Some(offset + open?))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn json(keys: &[&str]) -> Result<String, ViewError> {
        let values = keys.iter().map(|&key| (key, Value::text("x"))).collect();
        build(&values).map(|root| serde_json::to_string(&root).unwrap().replace('"', ""))
    }

    #[test]
    fn dots_make_maps_and_numbers_make_lists() {
        assert_eq!(
            json(&["a.b", "a.c[0].d", "a.c[2][0]"]).unwrap(),
            "{a:{b:x,c:[{d:x},null,[x]]}}"
        );
        assert_eq!(json(&["m[x.y]", "n[k]"]).unwrap(), "{m[x:{y]:x},n[k]:x}");
    }

    #[test]
    fn a_key_that_is_both_value_and_parent_loses_nothing() {
        assert_eq!(json(&["l.a", "l.a.b.c"]).unwrap(), "{l:{a:x,a.b.c:x}}");
        assert_eq!(json(&["l.a.b.c", "l.a"]).unwrap(), "{l:{a.b.c:x,a:x}}");
        assert_eq!(json(&["a.b", "a[0]"]).unwrap(), "{a.b:x,a:[x]}");
        assert_eq!(json(&["a", "a[0]"]).unwrap(), "{a:x,a[0]:x}");
        assert_eq!(json(&["a[0].b", "a[0]"]).unwrap(), "{a[0]:{b:x},a:[x]}");
    }

    #[test]
    fn malformed_and_huge_keys_are_refused() {
        let deep = ["a"; 1000].join(".");
        for key in ["[7]", ".b", "a..b", "c[-1]", "b[0]c", "a[2000000000]", &deep] {
            assert!(json(&[key]).is_err(), "{key}");
        }
    }

    #[test]
    fn many_deep_keys_are_refused() {
        let tail = ".a".repeat(MAX_DEPTH - 1);
        let keys = Vec::from_iter((0..=MAX_PARTS / MAX_DEPTH).map(|n| format!("k{n}{tail}")));
        let error = json(&Vec::from_iter(keys.iter().map(String::as_str))).unwrap_err();
        assert!(matches!(error, ViewError::Limit { limit: MAX_PARTS, .. }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_key_becomes_one_leaf(keys in proptest::collection::hash_set(r"[ab](\.[ab]|\[[01]\]){0,3}", 0..12)) {
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            prop_assert_eq!(json(&keys).unwrap().matches('x').count(), keys.len());
        }

        #[test]
        fn no_key_panics(key in r"[a1é.\[\]+-]{0,12}") {
            let _ = json(&[&key]);
        }
    }
}
