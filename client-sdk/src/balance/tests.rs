use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use muster_net::Address;
use tokio::time::{Instant, advance};

use super::*;
use crate::discovery::{Instance, Status};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn instance(id: &str) -> Instance {
    Instance { id: id.into(), ..Instance::at(Address::new("127.0.0.1", 1, false)) }
}

fn numbered(count: usize) -> Vec<Instance> {
    (0..count).map(|number| instance(&format!("i{number}"))).collect()
}

fn over(instances: impl IntoIterator<Item = Instance>) -> BalancerBuilder {
    fastrand::seed(7);
    Balancer::builder("stock", Roster::fixed(instances))
}

/// Each instance's percentage of 10,000 calls that take no time.
fn shares(balancer: &Balancer) -> BTreeMap<String, f64> {
    let mut shares = BTreeMap::new();
    for _ in 0..10_000 {
        *shares.entry(balancer.choose().unwrap().instance().id.clone()).or_default() += 0.01;
    }
    shares
}

#[track_caller]
fn assert_shares(balancer: &Balancer, expected: &[(&str, f64)]) {
    let shares = shares(balancer);
    let near =
        |&(id, share): &(&str, f64)| shares.get(id).is_some_and(|got| (got - share).abs() < 2.0);
    assert!(
        shares.len() == expected.len() && expected.iter().all(near),
        "{shares:?}, not {expected:?}"
    );
}

fn choice_of(balancer: &Balancer, id: &str) -> Choice {
    (0..10_000)
        .map(|_| balancer.choose().unwrap())
        .find(|choice| choice.instance().id == id)
        .unwrap()
}

fn reasons(balancer: &Balancer) -> Vec<(String, Reason)> {
    balancer.skipped().into_iter().map(|it| (it.instance.id.clone(), it.reason)).collect()
}

fn owners(balancer: &Balancer) -> Vec<String> {
    (0..10_000)
        .map(|key| balancer.choose_by(format!("cart-{key}")).unwrap().instance().id.clone())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn each_rule_shares_calls_as_it_says() {
    let weighted = |id, weight| Instance { weight, ..instance(id) };
    for (rule, heavy) in [
        (Rule::BetterOfTwo, 75.0),
        (Rule::Weighted, 75.0),
        (Rule::ConsistentHash, 75.0),
        (Rule::RoundRobin, 50.0),
        (Rule::Random, 50.0),
    ] {
        let balancer = over([weighted("a", 3), weighted("b", 1), weighted("c", 0)])
            .rule(rule)
            .build()
            .unwrap();
        assert_shares(&balancer, &[("a", heavy), ("b", 100.0 - heavy)]);
        assert_eq!(reasons(&balancer), [("c".into(), Reason::ZeroWeight)]);
    }
}

#[test]
fn round_robin_keeps_its_order_across_changes() {
    let roster = Roster::fixed(numbered(3));
    let balancer =
        Balancer::builder("stock", roster.clone()).rule(Rule::RoundRobin).build().unwrap();
    let next = |_| {
        roster.replace(numbered(3));
        balancer.choose().unwrap().instance().id.clone()
    };
    let order: Vec<_> = (0..6).map(next).collect();
    assert_eq!(order[..3], order[3..]);
    assert!(order[0] != order[1] && order[1] != order[2] && order[0] != order[2], "{order:?}");
}

/// Makes calls from several callers at once, and returns the percentage that went to `i2`.
async fn share_of_last(balancer: &Balancer, callers: usize, latencies: [u32; 3]) -> usize {
    let caller = async |_| {
        let mut count = 0;
        for _ in 0..2000 {
            let choice = balancer.choose().unwrap();
            let index: usize = choice.instance().id[1..].parse().unwrap();
            tokio::time::sleep(MS * latencies[index]).await;
            choice.finish(Outcome::Success);
            count += usize::from(index == 2);
        }
        count
    };
    futures_util::future::join_all((0..callers).map(caller)).await.iter().sum::<usize>()
        / (20 * callers)
}

#[tokio::test(start_paused = true)]
async fn a_slow_instance_gets_few_calls_until_it_recovers() {
    for callers in [1, 16] {
        let balancer = over(numbered(3)).build().unwrap();
        assert!(share_of_last(&balancer, callers, [5, 5, 200]).await < 3);
        assert!(matches!(&reasons(&balancer)[..], [(id, Reason::Slow { .. })] if id == "i2"));
        share_of_last(&balancer, callers, [5, 5, 5]).await;
        assert!(share_of_last(&balancer, callers, [5, 5, 5]).await > 28);
        assert_eq!(reasons(&balancer), []);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_never_answers_is_avoided_for_its_load() {
    let balancer = over(numbered(3)).build().unwrap();
    let _hanging = choice_of(&balancer, "i0");
    assert!(shares(&balancer)["i0"] < 1.0);
}

#[tokio::test(start_paused = true)]
async fn failing_fast_does_not_make_an_instance_look_good() {
    let balancer = over(numbered(2)).eject_after(0).build().unwrap();
    let both = [choice_of(&balancer, "i0"), choice_of(&balancer, "i1")];
    advance(MS * 50).await;
    both.into_iter().for_each(|choice| choice.finish(Outcome::Success));
    (0..20).for_each(|_| choice_of(&balancer, "i0").finish(Outcome::Failure));
    assert_shares(&balancer, &[("i0", 50.0), ("i1", 50.0)]);
}

#[test]
fn a_key_moves_only_when_its_own_instance_comes_or_goes() {
    let ring = |count| owners(&over(numbered(count)).rule(Rule::ConsistentHash).build().unwrap());
    let (ten, eleven) = (ring(10), ring(11));
    let moved: Vec<_> = ten.iter().zip(&eleven).filter(|(before, after)| before != after).collect();
    assert!(moved.iter().all(|(_, after)| *after == "i10"));
    assert!((700..1100).contains(&moved.len()), "{}", moved.len());
    for Instance { id, .. } in numbered(10) {
        assert!((800..1200).contains(&ten.iter().filter(|owner| **owner == id).count()), "{id}");
    }
}

/// Callers of different releases must agree, so these values may never change.
#[test]
fn the_hash_is_fixed() {
    assert_eq!(ring::hash(b"foobar"), 0x8594_4171_f739_67e8);
    assert_eq!(ring::rehash(0, 1), 0xe220_a839_7b1d_cdaf);
}

#[test]
fn a_custom_rule_sees_the_key_and_only_untried_candidates() {
    let by_length = Rule::custom(|_, key| key.map_or(0, <[u8]>::len));
    let balancer = over(numbered(3)).rule(by_length).build().unwrap();
    assert_eq!(balancer.choose_by("abcd").unwrap().instance().id, "i1");
    let tried = [balancer.choose().unwrap().candidate().clone()];
    assert_eq!(balancer.choose_avoiding(None, &tried, Instant::now()).unwrap().instance().id, "i1");
}

#[test]
fn every_instance_is_tried_before_any_is_repeated() {
    for rule in [Rule::BetterOfTwo, Rule::RoundRobin, Rule::Weighted, Rule::ConsistentHash] {
        let balancer = over(numbered(20)).rule(rule).build().unwrap();
        choice_of(&balancer, "i3").finish(Outcome::Unreachable);
        let mut tried = Vec::new();
        while balancer.has_other(&tried) {
            let choice = balancer.choose_avoiding(Some(b"key"), &tried, Instant::now()).unwrap();
            tried.push(choice.candidate().clone());
        }
        assert_eq!((tried.len(), &*tried[19].instance().id), (20, "i3"));
    }
}

#[tokio::test(start_paused = true)]
async fn one_of_three_is_ejected_for_longer_each_time() {
    let balancer = over(numbered(3)).rule(Rule::Random).build().unwrap();
    for outcome in
        [[Outcome::Failure; 4].as_slice(), &[Outcome::Success], &[Outcome::Failure; 4]].concat()
    {
        choice_of(&balancer, "i0").finish(outcome);
    }
    assert_eq!(reasons(&balancer), []);
    for (failures, seconds) in (5..).zip([1, 2, 4, 8, 16, 30, 30]) {
        let straggler = choice_of(&balancer, "i0");
        choice_of(&balancer, "i0").finish(Outcome::Failure);
        straggler.finish(Outcome::Failure);
        let until = Instant::now() + SECOND * seconds;
        advance(SECOND * seconds - MS).await;
        assert_eq!(reasons(&balancer), [("i0".into(), Reason::Failing { failures, until })]);
        assert_shares(&balancer, &[("i1", 50.0), ("i2", 50.0)]);
        advance(MS).await;
    }
    choice_of(&balancer, "i0").finish(Outcome::Success);
    choice_of(&balancer, "i0").finish(Outcome::Failure);
    assert_eq!(reasons(&balancer), []);
}

#[tokio::test(start_paused = true)]
async fn errors_eject_at_most_half_but_the_unreachable_all_go() {
    let balancer = over(numbered(3)).rule(Rule::Random).eject_after(1).build().unwrap();
    for id in ["i1", "i0"] {
        choice_of(&balancer, id).finish(Outcome::Failure);
        advance(MS).await;
    }
    assert_shares(&balancer, &[("i0", 50.0), ("i2", 50.0)]);
    for id in ["i0", "i1"] {
        choice_of(&balancer, id).finish(Outcome::Unreachable);
    }
    assert_shares(&balancer, &[("i2", 100.0)]);

    choice_of(&balancer, "i2").finish(Outcome::Unreachable);
    assert_shares(&balancer, &[("i0", 33.3), ("i1", 33.3), ("i2", 33.3)]);
    choice_of(&balancer, "i1").finish(Outcome::Success);
    assert_shares(&balancer, &[("i1", 100.0)]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_restarts_begins_with_a_clean_record() {
    let roster = Roster::fixed(numbered(2));
    let balancer = Balancer::builder("stock", roster.clone()).build().unwrap();
    choice_of(&balancer, "i0").finish(Outcome::Unreachable);
    roster.replace([Instance { weight: 2, ..instance("i0") }, instance("i1")]);
    assert_eq!(reasons(&balancer).len(), 1);
    roster.replace([
        Instance { up_since: Some(SystemTime::now()), ..instance("i0") },
        instance("i1"),
    ]);
    assert_eq!(reasons(&balancer), []);
}

#[tokio::test(start_paused = true)]
async fn calls_leave_the_zone_only_as_it_weakens() {
    let zoned = |(id, zone): (&str, &str)| Instance { zone: zone.into(), ..instance(id) };
    let instances = [("a1", "A"), ("a2", "a"), ("b1", "b")].map(zoned);
    let in_a = || over(instances.clone()).rule(Rule::Random).zone("a");
    let balancer = in_a().build().unwrap();
    assert_shares(&balancer, &[("a1", 50.0), ("a2", 50.0)]);
    assert_eq!(reasons(&balancer), [("b1".into(), Reason::OtherZone)]);
    choice_of(&balancer, "a1").finish(Outcome::Unreachable);
    assert_shares(&balancer, &[("a2", 71.4), ("b1", 28.6)]);
    choice_of(&balancer, "a2").finish(Outcome::Unreachable);
    assert_shares(&balancer, &[("b1", 100.0)]);

    assert_shares(
        &in_a().zone_min_instances(4).build().unwrap(),
        &[("a1", 25.0), ("a2", 25.0), ("b1", 50.0)],
    );
    assert_eq!(shares(&in_a().zones(Zones::Ignore).build().unwrap()).len(), 3);
    assert_eq!(shares(&in_a().zone("c").build().unwrap()).len(), 3);
    let stranded = in_a().zone("c").zones(Zones::Only).build().unwrap();
    assert_eq!(
        stranded.choose().unwrap_err().to_string(),
        "no instance of stock can be called: 3 in another zone"
    );
}

#[tokio::test(start_paused = true)]
async fn a_canary_gets_its_percentage_and_keeps_its_keys() {
    let new = Instance { version: "2".into(), ..instance("new") };
    let canary = |percent| {
        over([instance("old"), new.clone()]).canary(Subset::version("2"), percent).build().unwrap()
    };
    assert_shares(&canary(0.0), &[("old", 100.0)]);
    let balancer = canary(10.0);
    assert_shares(&balancer, &[("new", 10.0), ("old", 90.0)]);
    let before = owners(&balancer);
    assert!((800..1200).contains(&before.iter().filter(|id| *id == "new").count()));
    assert!(before.iter().zip(owners(&canary(20.0))).all(|(was, is)| was == "old" || is == "new"));
    choice_of(&balancer, "old").finish(Outcome::Unreachable);
    assert_shares(&balancer, &[("new", 100.0)]);
}

#[test]
fn a_subset_is_never_left_and_the_error_says_why() {
    let gold = Instance { metadata: [("tier".into(), "gold".into())].into(), ..instance("gold") };
    let instances =
        [gold, instance("plain"), Instance { status: Status::Draining, ..instance("leaving") }];
    let within = |subset| over(instances.clone()).subset(subset).build().unwrap();
    assert_shares(&within(Subset::metadata("tier", "gold")), &[("gold", 100.0)]);
    assert_eq!(
        within(Subset::version("2").and_metadata("tier", "gold")).choose().unwrap_err().to_string(),
        "no instance of stock can be called: 1 not up (Draining), 2 outside the subset"
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_warms_up_under_every_rule() {
    for rule in [Rule::BetterOfTwo, Rule::RoundRobin, Rule::Random, Rule::Weighted] {
        let new = Instance { up_since: Some(SystemTime::now()), ..instance("new") };
        let balancer =
            over([instance("old"), new]).rule(rule).warm_up(SECOND * 3600).build().unwrap();
        for share in [9.1, 33.3, 50.0, 50.0] {
            assert_shares(&balancer, &[("new", share), ("old", 100.0 - share)]);
            advance(SECOND * 1800).await;
        }
    }
}

#[test]
fn settings_out_of_range_are_refused_by_name() {
    let error = over([]).canary(Subset::version("2"), 101.0).build().unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot build client `stock`: canary-percent must be from 0 to 100"
    );
}
