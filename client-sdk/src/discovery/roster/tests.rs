use futures_util::FutureExt;

use super::*;

fn up(id: &str, port: u16) -> Instance {
    Instance { id: id.into(), ..Instance::at(muster_net::Address::new("127.0.0.1", port, false)) }
}

fn listing(listed: impl IntoIterator<Item = Instance>) -> Update {
    Update { listed: listed.into_iter().collect(), ..Update::default() }
}

fn callable(roster: &Roster) -> Vec<String> {
    roster.view().members().iter().map(|member| member.instance.id.clone()).collect()
}

fn with_lapsed_instance() -> (Roster, Arc<Member>) {
    let roster = Roster::fixed([up("a", 1)]);
    drop(roster.apply(Update { lapsed: vec!["a".into()], ..Update::default() }));
    let member = roster.view().members()[0].clone();
    (roster, member)
}

#[tokio::test]
async fn a_withdrawal_is_complete_only_when_its_picks_are_gone() {
    let roster = Roster::fixed([up("a", 1), up("b", 2)]);
    let a = roster.view().members()[0].clone();
    let pick = a.pick().unwrap();

    let mut withdrawal =
        roster.apply(listing([Instance { status: Status::Draining, ..up("a", 1) }])).boxed();
    let mut later_update = roster.apply(listing([up("c", 3)])).boxed();
    assert!(a.pick().is_none());
    assert_eq!(callable(&roster), ["b", "c"]);
    assert!((&mut withdrawal).now_or_never().is_none());
    assert!(
        (&mut later_update).now_or_never().is_none(),
        "it would acknowledge the withdrawal too"
    );

    drop(pick);
    assert!(withdrawal.now_or_never().is_some() && later_update.now_or_never().is_some());
}

#[tokio::test]
async fn picks_made_before_an_edit_still_hold_up_a_withdrawal() {
    let roster = Roster::fixed([up("a", 1)]);
    let _pick = roster.view().members()[0].pick().unwrap();
    drop(roster.apply(listing([Instance { weight: 5, ..up("a", 1) }])));
    assert_eq!(roster.view().members()[0].instance.weight, 5);
    let cancel = roster.apply(Update { cancelled: vec!["a".into()], ..Update::default() });
    assert!(cancel.now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_instance_stays_while_calls_succeed_and_no_longer() {
    let (roster, member) = with_lapsed_instance();
    assert!(roster.view().instances().is_empty());
    for _ in 0..5 {
        member.pick().unwrap().succeeded();
        tokio::time::sleep(LAPSE_REVIEW + Duration::from_millis(1)).await;
        assert_eq!(callable(&roster), ["a"]);
    }
    tokio::time::sleep(LAPSE_REVIEW).await;
    assert!(callable(&roster).is_empty());
}

#[tokio::test]
async fn a_lapsed_instance_goes_at_its_first_failure_and_a_listed_one_does_not() {
    let (roster, member) = with_lapsed_instance();
    drop(roster.apply(listing([up("b", 2)])));
    roster.view().members()[1].pick().unwrap().failed();
    member.pick().unwrap().failed();
    assert_eq!(callable(&roster), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_instance_that_is_listed_again_stays() {
    let (roster, member) = with_lapsed_instance();
    drop(roster.apply(listing([up("a", 1)])));
    tokio::time::sleep(3 * LAPSE_REVIEW).await;
    member.pick().unwrap().failed();
    assert_eq!(callable(&roster), ["a"]);
}

#[tokio::test]
async fn a_lapsed_instance_gives_way_to_a_successor_at_its_address() {
    let (roster, _) = with_lapsed_instance();
    drop(roster.apply(listing([Instance { status: Status::Starting, ..up("b", 1) }])));
    assert!(callable(&roster).is_empty());
}

#[tokio::test]
async fn neither_an_empty_registry_nor_an_absent_one_wipes_the_roster() {
    let roster = Roster::fixed([up("a", 1)]);
    drop(roster.apply(Update { snapshot: true, ..Update::default() }));
    roster.report(Problem::Unreachable("refused".into()));
    assert_eq!((callable(&roster), roster.view().problem()), (vec!["a".to_owned()], None));
}

#[tokio::test(start_paused = true)]
async fn instances_that_lapse_together_go_in_one_change() {
    let roster = Roster::fixed((1..=1000).map(|port| up(&port.to_string(), port)));
    drop(roster.apply(Update { snapshot: true, ..Update::default() }));
    roster.view().members()[0].pick().unwrap().succeeded();
    let version = roster.version();
    tokio::time::sleep(LAPSE_REVIEW + Duration::from_millis(1)).await;
    assert_eq!((callable(&roster), roster.version()), (vec!["1".to_owned()], version + 1));
}
