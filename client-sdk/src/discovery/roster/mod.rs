//! The live list of a service's instances, published as immutable views.
//!
//! An instance whose lease lapses may be cut off from the registry only, so it stays callable while calls to it succeed.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Debug,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Instance, Member, Status, member::Gate};

/// An instance whose lease lapsed is kept for as long as a call to it succeeds in each period of this length.
const LAPSE_REVIEW: Duration = Duration::from_secs(30);

/// Why a roster cannot say which instances a service has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The registry has not answered yet.
    #[error("the registry has not answered yet")]
    Pending,
    /// No registry node has been reached since the application started.
    #[error("no registry has answered: {0}")]
    Unreachable(String),
    /// The registry will not tell this caller.
    #[error("the registry refused: {0}")]
    Refused(String),
    /// Discovery is switched off.
    #[error("discovery is switched off, and no addresses are configured")]
    DiscoveryOff,
    /// A source other than the registry cannot tell, for this reason.
    #[error("{0}")]
    Failed(String),
}

/// A service's instances at one moment.
#[derive(Debug)]
pub struct View {
    version: u64,
    instances: Vec<Arc<Instance>>,
    members: Vec<Arc<Member>>,
    problem: Option<Problem>,
}

impl View {
    /// Rises with each change.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// What the registry lists, in every status, ordered by id.
    pub fn instances(&self) -> &[Arc<Instance>] {
        &self.instances
    }

    /// What may be called: the instances that are up, and those whose lease lapsed but which still answer. An unchanged
    /// member is the same `Arc` from one view to the next.
    pub fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    /// Whether there are neither instances nor members.
    pub fn is_empty(&self) -> bool {
        self.instances.is_empty() && self.members.is_empty()
    }

    /// Why the lists are empty, unless the service really has no instances.
    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}

/// The live list of a service's instances. It keeps its last good view while the registry is away.
#[derive(Clone, Debug)]
pub struct Roster {
    shared: Arc<RosterState>,
    /// Tells whatever feeds the roster that it is still needed.
    _in_use: Option<Arc<dyn Debug + Send + Sync>>,
}

/// What changed in a service.
#[derive(Debug, Default)]
pub(crate) struct Update {
    /// `listed` is the whole service.
    pub(crate) snapshot: bool,
    pub(crate) listed: Vec<Instance>,
    pub(crate) cancelled: Vec<String>,
    pub(crate) lapsed: Vec<String>,
}

impl Roster {
    /// A roster that needs no registry, from [`Address`](crate::net::Address)es or [`Instance`]s.
    pub fn fixed(instances: impl IntoIterator<Item = impl Into<Instance>>) -> Self {
        let roster = Self::pending();
        roster.replace(instances);
        roster
    }

    /// A roster whose instances are not known yet. Calls wait for the first [`replace`](Self::replace) or
    /// [`report`](Self::report), within their deadlines.
    pub fn pending() -> Self {
        Self::unknown(Problem::Pending)
    }

    /// Replaces the instances, for a roster that you feed from a source of your own. Calls under way finish.
    pub fn replace(&self, instances: impl IntoIterator<Item = impl Into<Instance>>) {
        let listed: Vec<Instance> = instances.into_iter().map(Into::into).collect();
        let cancelled = self.shared.state.lock().missing_from(&listed);
        drop(self.apply(Update { listed, cancelled, ..Update::default() }));
    }

    /// Like [`replace`](Self::replace), for a source that often repeats itself: each view rebuilds every balancer.
    pub(super) fn replace_if_changed(&self, mut instances: Vec<Instance>) {
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        let view = self.view();
        if view.problem.is_some() || !view.instances.iter().map(Arc::as_ref).eq(&instances) {
            self.replace(instances);
        }
    }

    /// Withdraws every instance, and says why.
    #[cfg(any(feature = "dns", feature = "kubernetes"))]
    pub(super) fn fail(&self, problem: Problem) {
        let mut state = self.shared.state.lock();
        if self.view().problem.as_ref() != Some(&problem) {
            state.missing_from(&[]).iter().for_each(|id| state.remove(id));
            self.shared.publish(&mut state, Some(problem));
        }
    }

    /// The current view's version, at the cost of one atomic read.
    pub fn version(&self) -> u64 {
        self.shared.version.load(Ordering::Acquire)
    }

    /// The current view.
    pub fn view(&self) -> Arc<View> {
        self.shared.view.borrow().clone()
    }

    /// The current view, once the registry has answered or has been found unreachable.
    pub async fn settled(&self) -> Arc<View> {
        self.wait_for(|view| view.problem != Some(Problem::Pending)).await
    }

    /// The current view, once its version is above `version`.
    pub async fn newer_than(&self, version: u64) -> Arc<View> {
        self.wait_for(|view| view.version > version).await
    }

    /// The first view that satisfies `condition`, starting with the current one.
    pub async fn wait_for(&self, mut condition: impl FnMut(&View) -> bool) -> Arc<View> {
        let mut views = self.shared.view.subscribe();
        let view = views.wait_for(|view| condition(view)).await;
        view.expect("the roster owns the sender").clone()
    }

    pub(crate) fn unknown(problem: Problem) -> Self {
        let view =
            View { version: 0, instances: Vec::new(), members: Vec::new(), problem: Some(problem) };
        let shared = RosterState {
            state: Mutex::default(),
            version: 0.into(),
            view: watch::Sender::new(Arc::new(view)),
        };
        Self { shared: Arc::new(shared), _in_use: None }
    }

    pub(super) fn used(&self, in_use: Arc<impl Debug + Send + Sync + 'static>) -> Self {
        Self { shared: self.shared.clone(), _in_use: Some(in_use) }
    }

    /// Says why the instances are not known, which fails the calls that wait for them. Instances that are already
    /// known stay, so that the application works while their source is away.
    pub fn report(&self, problem: Problem) {
        let mut state = self.shared.state.lock();
        if self.view().problem.as_ref().is_some_and(|known| *known != problem) {
            self.shared.publish(&mut state, Some(problem));
        }
    }

    /// Applies `update` at once. The future completes when no call is still on its way to an instance that this update,
    /// or an earlier one, withdrew.
    pub(crate) fn apply(&self, mut update: Update) -> impl Future<Output = ()> + Send + use<> {
        let mut state = self.shared.state.lock();
        if update.snapshot {
            // A snapshot cannot say why an instance is missing, and it may come from a registry that lost its memory.
            update.lapsed.extend(state.missing_from(&update.listed));
        }
        for id in &update.cancelled {
            state.remove(id);
        }
        let lapsed: Vec<_> = update.lapsed.iter().filter_map(|id| state.lapse(id)).collect();
        if !lapsed.is_empty() {
            let review = review_lapses(Arc::downgrade(&self.shared), lapsed);
            crate::task::spawn("reviews lapsed instances", review);
        }
        for instance in update.listed {
            state.list(instance, &self.shared);
        }
        state.forget_superseded();
        self.shared.publish(&mut state, None);
        let withdrawn = state.withdrawn.clone();
        async move {
            for gate in withdrawn {
                gate.closed_and_idle().await;
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct RosterState {
    state: Mutex<Entries>,
    version: AtomicU64,
    view: watch::Sender<Arc<View>>,
}

impl RosterState {
    pub(super) fn forget_lapsed(&self, gates: &[Arc<Gate>]) {
        let gates: HashSet<_> = gates.iter().map(Arc::as_ptr).collect();
        let mut state = self.state.lock();
        let entries = state.entries.values().filter(|entry| {
            entry.lapsed_gate().is_some_and(|own| gates.contains(&Arc::as_ptr(own)))
        });
        let ids: Vec<_> = entries.map(|entry| entry.instance.id.clone()).collect();
        if !ids.is_empty() {
            ids.iter().for_each(|id| state.remove(id));
            self.publish(&mut state, None);
        }
    }

    fn publish(&self, state: &mut Entries, problem: Option<Problem>) {
        let listed = state.entries.values().filter(|entry| entry.lapsed_gate().is_none());
        let version = self.version.load(Ordering::Relaxed) + 1;
        self.view.send_replace(Arc::new(View {
            version,
            instances: listed.map(|entry| entry.instance.clone()).collect(),
            members: state.entries.values().filter_map(|entry| entry.member.clone()).collect(),
            problem,
        }));
        self.version.store(version, Ordering::Release);
        // Gates close only now, so that a caller who is turned away always finds a newer view.
        state.withdrawn.iter().for_each(|gate| gate.close());
        state.withdrawn.retain(|gate| !gate.is_closed_and_idle());
    }
}

#[derive(Debug, Default)]
struct Entries {
    entries: BTreeMap<String, Entry>,
    /// The gates of former members that may still have picks.
    withdrawn: Vec<Arc<Gate>>,
}

#[derive(Debug)]
struct Entry {
    instance: Arc<Instance>,
    /// Present while the instance may be called.
    member: Option<Arc<Member>>,
}

impl Entry {
    fn lapsed_gate(&self) -> Option<&Arc<Gate>> {
        self.member
            .as_ref()
            .map(|member| &member.gate)
            .filter(|gate| gate.lapsed.load(Ordering::Relaxed))
    }
}

impl Entries {
    fn missing_from(&self, listed: &[Instance]) -> Vec<String> {
        let listed: HashSet<_> = listed.iter().map(|instance| &instance.id).collect();
        self.entries.keys().filter(|id| !listed.contains(id)).cloned().collect()
    }

    fn remove(&mut self, id: &str) {
        let member = self.entries.remove(id).and_then(|entry| entry.member);
        self.withdrawn.extend(member.map(|member| member.gate.clone()));
    }

    /// Returns the gate if the instance has just begun to be kept without a lease.
    fn lapse(&mut self, id: &str) -> Option<Arc<Gate>> {
        let Some(member) = &self.entries.get(id)?.member else {
            self.remove(id);
            return None;
        };
        (!member.gate.lapsed.swap(true, Ordering::Relaxed)).then(|| member.gate.clone())
    }

    fn list(&mut self, instance: Instance, roster: &Arc<RosterState>) {
        let previous = self.entries.get(&instance.id).and_then(|entry| entry.member.clone());
        let is_up = instance.status == Status::Up;
        let previous = previous.filter(|it| is_up && it.instance.address == instance.address);
        match &previous {
            Some(member) => member.gate.lapsed.store(false, Ordering::Relaxed),
            None => self.remove(&instance.id),
        }
        let instance = Arc::new(instance);
        let with_gate = |gate| Arc::new(Member { instance: instance.clone(), gate });
        let member = match previous {
            Some(member) if member.instance == instance => Some(member),
            Some(member) => Some(with_gate(member.gate.clone())),
            None => is_up.then(|| with_gate(Gate::open(Arc::downgrade(roster)))),
        };
        let instance = member.as_ref().map_or(instance, |member| member.instance.clone());
        self.entries.insert(instance.id.clone(), Entry { instance, member });
    }

    /// Drops a lapsed instance whose address a listed one has taken, or its successor's drain would not reach it.
    fn forget_superseded(&mut self) {
        let (lapsed, listed): (Vec<_>, Vec<_>) =
            self.entries.values().partition(|entry| entry.lapsed_gate().is_some());
        if lapsed.is_empty() {
            return;
        }
        let taken: HashSet<_> = listed.iter().map(|entry| &entry.instance.address).collect();
        let superseded = lapsed.iter().filter(|entry| taken.contains(&entry.instance.address));
        for id in superseded.map(|entry| entry.instance.id.clone()).collect::<Vec<_>>() {
            self.remove(&id);
        }
    }
}

/// Instances that lapsed together are reviewed together, since each new view costs as much as the whole service.
async fn review_lapses(roster: Weak<RosterState>, mut gates: Vec<Arc<Gate>>) {
    while !gates.is_empty() {
        tokio::time::sleep(LAPSE_REVIEW).await;
        let Some(roster) = roster.upgrade() else { return };
        let unused = gates.extract_if(.., |gate| !gate.succeeded.swap(false, Ordering::Relaxed));
        roster.forget_lapsed(&unused.collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests;
