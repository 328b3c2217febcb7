//! The rule under a seeded simulation. A failure names its seed, and `ROLLOUT_SEEDS=1000` tries more of them.

mod world;

use std::time::Duration;

use muster_proto::rollout::{Action, RolloutState as State};

use self::world::{Harm, TICK, Values, World, number};
use super::{Health, track};

const WAIT: Duration = Duration::from_secs(20);
const HARMS: [Harm; 4] = [Harm::IsRejected, Harm::FailsCalls, Harm::TakesDown, Harm::Crashes];

/// Runs `test` with each seed. The output of a failed test ends with the one at fault.
fn each_seed(usually: u64, test: impl Fn(u64)) {
    let seeds = std::env::var("ROLLOUT_SEEDS").map_or(usually, |text| text.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        test(seed);
    }
}

impl World {
    fn change(&mut self, harm: Harm) -> Values {
        let values = Values { first: (self.commits.len() as u32, harm), ..self.commits[self.head] };
        self.push(values);
        values
    }

    /// Fails unless `done` holds within `seconds`.
    #[track_caller]
    fn run_until(&mut self, seconds: u32, mut done: impl FnMut(&Self) -> bool) {
        let is_done = (0..2 * seconds).any(|_| {
            self.tick();
            done(self)
        });
        assert!(is_done, "after {seconds} s: {:#?}", self.track());
    }

    fn run_for(&mut self, seconds: u32) {
        (0..2 * seconds).for_each(|_| self.tick());
    }

    fn state(&self) -> State {
        track::state(self.track())
    }

    fn all_run(&self, values: Values) -> bool {
        self.running(|it| *it != values) == 0
    }

    fn harmed(&self) -> usize {
        self.running(|values| values.first.1 != Harm::None)
    }
}

#[test]
fn a_commit_goes_to_one_then_a_quarter_then_all_and_waits_at_each() {
    let mut world = World::new(0, 1, 20, WAIT);
    let (values, mut counts) = (world.change(Harm::None), Vec::new());
    world.run_until(60, |world| {
        counts.push(world.running(|it| *it == values));
        world.all_run(values)
    });
    let stages =
        Vec::from_iter(counts.chunk_by(usize::eq).map(|it| (it[0], TICK * it.len() as u32)));
    assert_eq!(Vec::from_iter(stages.iter().map(|it| it.0)), [0, 1, 5, 20]);
    assert!(stages[1].1 >= WAIT && stages[2].1 >= WAIT, "{stages:?}");
    assert_eq!(world.track().rollout.as_ref().unwrap().notes, [""; 0]);
}

#[test]
fn a_harmful_commit_reaches_one_of_20_and_is_taken_back_within_15_s() {
    each_seed(10, |seed| {
        for harm in HARMS {
            let mut world = World::new(seed, 1 + seed as usize % 3, 20, WAIT);
            world.is_noisy = true;
            world.change(harm);
            world.run_until(15, |world| {
                assert!(world.harmed() <= 1, "{harm:?}");
                world.state() == State::TakenBack && world.harmed() == 0
            });
        }
    });
}

#[test]
fn a_canary_that_is_ejected_before_much_is_known_does_not_pass() {
    each_seed(10, |seed| {
        let mut world = World::new(seed, 1, 6, WAIT);
        world.traffic = 10;
        world.change(Harm::IsEjected);
        world.run_until(90, |world| {
            assert!(world.harmed() <= 1);
            world.state() == State::TakenBack
        });
    });
}

#[test]
fn a_canary_that_was_ejected_while_no_aggregator_answered_does_not_pass() {
    each_seed(10, |seed| {
        let mut world = World::new(seed, 1, 6, Duration::from_secs(120));
        world.traffic = 0;
        world.change(Harm::IsEjected);
        world.run_for(15);
        world.traffic = 1;
        world.run_until(180, |world| {
            assert!(world.harmed() <= 1);
            world.state() == State::TakenBack
        });
    });
}

/// Each instance has an error rate of its own around 1 %, and bursts of failures. All share short outages.
#[test]
fn fifty_harmless_commits_under_noisy_traffic_all_go_through() {
    each_seed(1, |seed| {
        let mut world = World::new(seed, 2, 20, WAIT);
        world.is_noisy = true;
        for commit in 0..50 {
            world.traffic = [1, 5, 25][commit % 3];
            let values = world.change(Harm::None);
            world.run_until(180, |world| world.all_run(values) || !world.taken_back.is_empty());
            assert_eq!(world.taken_back, []);
        }
    });
}

#[test]
fn an_instance_that_was_failing_already_is_not_made_a_canary() {
    each_seed(10, |seed| {
        let mut world = World::new(seed, 1, 4, WAIT);
        (world.traffic, world.instances[0].frailty) = (100, 80.0);
        let values = world.change(Harm::None);
        world.run_until(30, |world| world.all_run(values));
    });
}

#[test]
fn a_failed_commit_is_held_back_until_one_of_its_keys_changes() {
    let mut world = World::new(0, 2, 20, WAIT);
    let bad = world.change(Harm::FailsCalls);
    world.run_until(15, |world| world.state() == State::TakenBack);
    world.push(Values { second: 1, ..bad });
    world.add_instance();
    world.run_for(60);
    assert!(world.state() == State::TakenBack && world.all_run(Values::default()));
    let mended = world.change(Harm::None);
    world.run_until(10, |world| world.running(|it| *it == mended) == 1);
    world.run_until(60, |world| world.all_run(mended));
}

#[test]
fn without_figures_it_says_so_and_goes_on() {
    let mut world = World::new(0, 1, 2, WAIT);
    world.traffic = 0;
    let values = world.change(Harm::None);
    // A quarter of two is no more than the first step, so there is one wait.
    world.run_until(30, |world| world.all_run(values) && world.state() == State::Done);
    let notes = &world.track().rollout.as_ref().unwrap().notes;
    assert_eq!(
        notes,
        &["in step 1 no aggregator gave figures, so only acceptance and health were judged"]
    );
}

#[test]
fn with_the_registry_away_nothing_advances_but_a_failure_is_still_taken_back() {
    for harm in [Harm::None, Harm::FailsCalls] {
        let mut world = World::new(0, 1, 20, WAIT);
        let values = world.change(harm);
        world.run_until(10, |world| world.running(|it| *it == values) == 1);
        world.servers[0].cut_off_for = 400;
        world.run_for(190);
        assert_eq!(world.running(|it| *it == values), usize::from(harm == Harm::None));
        let ending = if harm == Harm::None { State::Done } else { State::TakenBack };
        world.run_until(60, |world| world.state() == ending);
    }
}

#[test]
fn a_pause_outlasts_a_newer_commit() {
    let mut world = World::new(0, 2, 20, WAIT);
    world.change(Harm::None);
    world.run_for(10);
    world.command(Action::Pause);
    world.run_for(5);
    let newer = world.change(Harm::None);
    world.run_for(100);
    assert_eq!((world.state(), world.running(|it| *it == newer)), (State::Paused, 1));
    world.command(Action::Finish);
    world.run_until(5, |world| world.all_run(newer));
}

#[test]
fn canaries_that_leave_are_replaced_but_not_for_ever() {
    let mut world = World::new(0, 2, 20, WAIT);
    let values = world.change(Harm::None);
    for _ in 0..3 {
        world.run_until(10, |world| world.running(|it| *it == values) == 1);
        assert_eq!(world.taken_back, []);
        let canaries = world.instances.iter_mut().filter(|instance| instance.commit == 1);
        canaries.for_each(|instance| instance.health = Health::Out);
    }
    world.run_until(10, |world| world.state() == State::TakenBack);
}

#[test]
fn with_no_watchers_it_waits_for_them_before_it_gives_up() {
    let mut world = World::new(0, 1, 0, WAIT);
    world.change(Harm::None);
    world.run_for(25);
    assert_eq!(world.state(), State::Rolling);
    world.run_until(15, |world| world.state() == State::NotPossible);
}

#[test]
fn through_any_faults_harm_stays_with_the_canaries_and_the_fleet_ends_on_the_head() {
    each_seed(12, |seed| {
        let mut world = World::new(seed, 1 + seed as usize % 3, 20, WAIT);
        world.is_lossy = true;
        for _ in 0..1500 {
            disturb(&mut world);
            world.tick();
            // Servers that are cut off may each still serve a canary of an earlier rollout.
            assert!(world.harmed() <= 1 + world.servers.len(), "{:#?}", world.track());
            let settled = world.commits[number(&world.track().settled)];
            assert_eq!(settled.first.1, Harm::None, "{:#?}", world.track());
        }
        world.held = None;
        let last = Values { first: (u32::MAX, Harm::None), second: 1 << 30 };
        world.push(last);
        world.run_for(100);
        world.command(Action::Resume);
        world.run_until(200, |world| world.all_run(last));
        for track in &world.taken_back {
            let tried = world.commits[number(&track.rollout.as_ref().unwrap().to)];
            assert_ne!(tried.first.1, Harm::None, "{track:#?}");
        }
    });
}

fn disturb(world: &mut World) {
    let (server, ticks) = (world.rng.usize(..world.servers.len()), world.rng.u32(1..40));
    let (head, any) = (world.commits[world.head], world.rng.usize(..world.commits.len()));
    match world.rng.u32(..1200) {
        0..5 => drop(world.change(Harm::None)),
        5..9 => drop(world.change(HARMS[ticks as usize % HARMS.len()])),
        9..11 => world.push(Values { second: ticks, ..head }),
        11..15 => world.push(head),
        // A force push.
        15..17 => world.head = any,
        17..22 => world.restart(server, ticks),
        22..27 => world.servers[server].cut_off_for = 4 * ticks,
        27..37 => {
            world.add_instance();
            let leaving = world.rng.usize(..world.instances.len());
            world.instances[leaving].health = Health::Out;
        }
        37 => world.command(Action::Pause),
        38..50 => world.command(Action::Resume),
        50 if world.commits[any].first.1 == Harm::None => world.held = Some(any),
        51..70 => world.held = None,
        _ => {}
    }
}
