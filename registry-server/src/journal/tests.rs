use muster_proto::journal::{EntryKind, EntryQuery};
use muster_server_kit::Caller;

use super::*;

const DAY: u64 = 24 * 60 * 60 * 1000;
const NOW: u64 = 20_000 * DAY;
const SIZE: usize = 600 * 1024;

fn entry(kind: EntryKind, id: impl ToString, time: u64) -> Entry {
    Entry {
        time: wire::write_time(time),
        ..Entry::new(kind, "x".repeat(200)).with_id(id.to_string())
    }
}

fn ids(log: &Log, caller: Caller, query: EntryQuery) -> Vec<String> {
    log.find(&Query::read(caller, query).unwrap()).0.into_iter().map(|entry| entry.id).collect()
}

fn all_ids(log: &Log) -> Vec<String> {
    ids(log, Caller::administrator("ann"), EntryQuery::default())
}

#[tokio::test]
async fn a_flood_stays_within_the_size_and_spares_what_people_did() {
    let folder = tempfile::tempdir().unwrap();
    let log = Arc::new(Log::open(folder.path(), SIZE).unwrap());
    log.record([entry(EntryKind::Edit, "edit", NOW - DAY)], NOW);
    for kind in [EntryKind::Instance, EntryKind::Problem] {
        for batch in 0..3 {
            let times = (0..1000).map(|it| NOW + batch * 1000 + it);
            log.record(times.map(|time| entry(kind, format!("{kind:?}{time}"), time)), NOW + DAY);
            log.save().await;
        }
    }
    let files = fs::read_dir(folder.path().join("journal")).unwrap();
    let size: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(size < SIZE as u64 * 2 / 3 + 1024, "{size}");

    let reopened = Log::open(folder.path(), SIZE).unwrap();
    assert_eq!((reopened.days(), all_ids(&reopened)), (log.days(), all_ids(&log)));
    assert_eq!(reopened.find(&Query::own(&[EntryKind::Edit], 0, 10)).0.len(), 1);
}

#[tokio::test]
async fn an_entry_is_kept_once_and_for_thirty_days_and_damage_loses_only_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let log = Arc::new(Log::open(folder.path(), SIZE).unwrap());
    let ages = |last: u64| Vec::from_iter((0..=last).map(|age| age.to_string()));
    log.record((0..=32).rev().map(|age| entry(EntryKind::Commit, age, NOW - age * DAY)), NOW);
    log.record([entry(EntryKind::Commit, 7, NOW), entry(EntryKind::Edit, 40, NOW - 40 * DAY)], NOW);
    assert_eq!(all_ids(&log), ages(32));
    log.shelves.lock().expire(NOW);
    log.save().await;
    assert_eq!(all_ids(&Log::open(folder.path(), SIZE).unwrap()), ages(30));
    fs::write(folder.path().join("journal/2"), "litter").unwrap();
    assert_eq!(all_ids(&Log::open(folder.path(), SIZE).unwrap()), ages(29));
}

#[test]
fn a_clock_that_jumps_ahead_and_back_loses_no_history_and_silences_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (log, future) = (Log::open(folder.path(), SIZE).unwrap(), NOW + 3650 * DAY);
    log.record([entry(EntryKind::Edit, "before", NOW - 29 * DAY)], NOW);
    // Other servers still have the right time.
    log.record([entry(EntryKind::Commit, "meanwhile", NOW)], future);
    log.record((0..2000).map(|id| entry(EntryKind::Instance, id, future)), future);
    log.shelves.lock().expire(future);
    assert_eq!(log.find(&Query::own(&EntryKind::CHANGES, 0, 10)).0.len(), 2);

    log.record((2000..2500).map(|id| entry(EntryKind::Instance, id, NOW + DAY)), NOW + DAY);
    assert_eq!(log.entries_of(NOW / DAY + 1).count(), 500);
}

#[test]
fn pages_give_each_entry_once_though_many_share_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(folder.path(), SIZE).unwrap();
    log.record((0..25).map(|id| entry(EntryKind::Edit, id, NOW - id / 10)), NOW);
    let (mut seen, mut page) = (Vec::new(), Some(String::new()));
    while let Some(this) = page {
        let query = EntryQuery { limit: 7, page: this, ..EntryQuery::default() };
        let (entries, next) = log.find(&Query::read(Caller::administrator("ann"), query).unwrap());
        seen.extend(entries.into_iter().map(|entry| entry.id));
        page = next.map(Query::page_before);
    }
    assert_eq!((seen.len(), &seen), (25, &all_ids(&log)));
}

#[test]
fn a_reader_learns_nothing_of_a_service_that_it_may_not_discover() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(folder.path(), SIZE).unwrap();
    let services: [&[&str]; 4] = [&[], &["vault"], &["*"], &["Shop", "vault"]];
    let made = services
        .iter()
        .zip(0..)
        .map(|(names, id)| entry(EntryKind::Commit, id, NOW + id).in_services(*names));
    log.record(made, NOW + DAY);
    let shop =
        || Caller::with_grants("bob", serde_json::from_str(r#"{"discover": "shop"}"#).unwrap());
    let about = |name: &str| EntryQuery { services: vec![name.into()], ..EntryQuery::default() };
    assert_eq!(ids(&log, shop(), EntryQuery::default()), ["3", "2"]);
    assert_eq!(ids(&log, shop(), about("vault")), ["2"]);
    assert_eq!(log.find(&Query::read(shop(), about("SHOP")).unwrap()).0[0].services, ["shop"]);
}

#[test]
fn floods_of_instances_are_folded() {
    let texts = |entries: Vec<Entry>| Vec::from_iter(entries.into_iter().map(|entry| entry.text));
    let mut news = InstanceNews::default();
    (0..2000).for_each(|id| news.tally(&"shop".into(), &id.to_string(), "came up", NOW));
    assert_eq!(texts(news.take_entries(NOW)), ["2000 instances of shop came up: 0, 1, 2 and more"]);
    (0..200).for_each(|name| news.tally(&name.to_string().as_str().into(), "a", "came up", NOW));
    assert_eq!(texts(news.take_entries(NOW)), ["200 instances of 200 services came up"]);

    let (mut news, mut entries, mut counted) = (InstanceNews::default(), 0, 0);
    for second in 0..3700 {
        if second < 3600 {
            news.tally(&"restless".into(), "a", "came up", NOW + second * 1000);
        }
        for entry in news.take_entries(NOW + second * 1000) {
            (entries, counted) =
                (entries + 1, counted + entry.attributes["count"].parse::<u64>().unwrap());
        }
    }
    assert!(counted == 3600 && (60..=92).contains(&entries), "{counted} in {entries}");
}

#[test]
fn a_fleet_that_comes_up_one_by_one_is_folded_too() {
    let (mut news, mut entries) = (InstanceNews::default(), Vec::new());
    for id in 0..2000 {
        news.tally(&(id % 200).to_string().as_str().into(), "a", "came up", NOW + id * 20);
        entries.extend(news.take_entries(NOW + id * 20));
    }
    news.release();
    entries.extend(news.take_entries(NOW + 40_000));
    let counted: u64 =
        entries.iter().map(|it| it.attributes["count"].parse::<u64>().unwrap()).sum();
    assert!(counted == 2000 && entries.len() < 60, "{counted} in {}", entries.len());
}

#[tokio::test]
async fn nodes_agree_on_the_earlier_account_of_an_event_and_a_reporter_replaces_none() {
    let account =
        |text: &str, time| Entry { text: text.into(), ..entry(EntryKind::Rollout, "one", time) };
    let accounts = [account("a", NOW + 1), account("b", NOW + 1), account("a", NOW + 2)];
    for first in &accounts {
        let folder = tempfile::tempdir().unwrap();
        let log = Arc::new(Log::open(folder.path(), SIZE).unwrap());
        log.record([first.clone(), account("forged", NOW)], NOW + 2);
        log.save().await;
        log.take(accounts.to_vec(), NOW + 2);
        log.save().await;
        let reopened = Log::open(folder.path(), SIZE).unwrap();
        assert_eq!(Vec::from_iter(reopened.entries_of(NOW / DAY)), accounts[..1]);
    }
}
