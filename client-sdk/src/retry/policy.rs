//! Policies that decide from the error whether to retry. They can be combined, as Spring Retry's can.

use std::{error::Error, fmt, ops::Deref, sync::Arc, time::Duration};

use muster_net::cause::{Cause, causes};

use crate::boilerplate::partial_debug;

/// A failed attempt, as a [`Policy`] sees it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt<'a, E> {
    /// What it returned.
    pub error: &'a E,
    /// Its number, from 1. Under a [`Classifier`], only the attempts on the same route count.
    pub number: u32,
    /// The time since the first attempt began.
    pub elapsed: Duration,
    /// The pause that would come before the next.
    pub delay: Duration,
}

impl<E> Attempt<'_, E> {
    pub(super) fn next_begins_within(&self, limit: Duration) -> bool {
        self.elapsed.saturating_add(self.delay) <= limit
    }
}

/// Decides, after each failure, whether to try again. Cheap to clone.
///
/// ```
/// # use std::{io, time::Duration};
/// use muster_sdk::retry::{Classifier, Policy};
///
/// // Timeouts for up to 5 s but at least twice, bad numbers three times, and nothing else.
/// let patient = Policy::any([Policy::within(Duration::from_secs(5)), Policy::attempts(2)]);
/// let policy: Policy<anyhow::Error> = Classifier::boxed()
///     .on_cause(|e: &io::Error| e.kind() == io::ErrorKind::TimedOut, patient)
///     .on::<std::num::ParseIntError>(Policy::attempts(3))
///     .into();
/// ```
pub struct Policy<E>(Rule<E>);

type Decide<E> = Arc<dyn Fn(&Attempt<'_, E>) -> bool + Send + Sync>;

enum Rule<E> {
    Attempts(u32),
    Within(Duration),
    Custom(Decide<E>),
    All(Vec<Policy<E>>),
    Any(Vec<Policy<E>>),
    Classified(Box<Classifier<E>>),
}

impl<E> Policy<E> {
    /// One attempt only.
    pub fn never() -> Self {
        Self::any([])
    }

    /// Until it succeeds.
    pub fn always() -> Self {
        Self::all([])
    }

    /// At most this many attempts, the first included. The first is always made.
    pub fn attempts(attempts: u32) -> Self {
        Self(Rule::Attempts(attempts))
    }

    /// While the next attempt would begin within `limit` of the first.
    pub fn within(limit: Duration) -> Self {
        Self(Rule::Within(limit))
    }

    /// While `retryable` is true of the error.
    pub fn when(retryable: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        Self::custom(move |attempt| retryable(attempt.error))
    }

    /// While `retry` is true of the attempt.
    pub fn custom(retry: impl Fn(&Attempt<'_, E>) -> bool + Send + Sync + 'static) -> Self {
        Self(Rule::Custom(Arc::new(retry)))
    }

    /// While all of `policies` agree.
    pub fn all(policies: impl IntoIterator<Item = Self>) -> Self {
        Self(Rule::All(policies.into_iter().collect()))
    }

    /// While any of `policies` agrees.
    pub fn any(policies: impl IntoIterator<Item = Self>) -> Self {
        Self(Rule::Any(policies.into_iter().collect()))
    }

    pub(super) fn allows(&mut self, attempt: &Attempt<'_, E>) -> bool {
        // Every member is asked, since a classifier among them counts what it sees.
        let votes = |policies: &mut [Self]| {
            policies.iter_mut().map(|p| usize::from(p.allows(attempt))).sum::<usize>()
        };
        match &mut self.0 {
            Rule::Attempts(attempts) => attempt.number < *attempts,
            Rule::Within(limit) => attempt.next_begins_within(*limit),
            Rule::Custom(retry) => retry(attempt),
            Rule::All(policies) => votes(policies) == policies.len(),
            Rule::Any(policies) => votes(policies) > 0,
            Rule::Classified(classifier) => classifier.allows(attempt),
        }
    }
}

/// Chooses a [`Policy`] by the error's type, or that of one of its causes.
///
/// The chain of causes is searched from the outside in, and the first cause that has a route
/// decides. Each route counts its own attempts.
#[must_use]
pub struct Classifier<E> {
    outermost: fn(&E) -> &Cause,
    routes: Vec<(Matches, Route<E>)>,
    otherwise: Route<E>,
}

type Matches = Arc<dyn Fn(&Cause) -> bool + Send + Sync>;

struct Route<E> {
    policy: Policy<E>,
    failures: u32,
}

impl<E> Classifier<E> {
    /// For an error type that implements [`Error`].
    #[expect(clippy::new_without_default, reason = "`boxed` has as good a claim to be the default")]
    pub fn new() -> Self
    where
        E: Error + 'static,
    {
        Self::starting_at(|error| error)
    }

    /// For `anyhow::Error` and boxed errors.
    pub fn boxed() -> Self
    where
        E: Deref<Target = dyn Error + Send + Sync>,
    {
        Self::starting_at(|error| &**error)
    }

    fn starting_at(outermost: fn(&E) -> &Cause) -> Self {
        Self { outermost, routes: Vec::new(), otherwise: Route::new(Policy::never()) }
    }

    /// Routes errors of type `C` to `policy`.
    pub fn on<C: Error + 'static>(self, policy: Policy<E>) -> Self {
        self.on_cause(|_: &C| true, policy)
    }

    /// Routes the errors of type `C` for which `matches` is true, such as one variant of an enum.
    pub fn on_cause<C: Error + 'static>(
        mut self,
        matches: impl Fn(&C) -> bool + Send + Sync + 'static,
        policy: Policy<E>,
    ) -> Self {
        let matches = move |cause: &Cause| cause.downcast_ref().is_some_and(&matches);
        self.routes.push((Arc::new(matches), Route::new(policy)));
        self
    }

    /// The policy for errors without a route. Default: [`Policy::never`].
    pub fn otherwise(mut self, policy: Policy<E>) -> Self {
        self.otherwise = Route::new(policy);
        self
    }

    fn allows(&mut self, attempt: &Attempt<'_, E>) -> bool {
        let found = causes((self.outermost)(attempt.error))
            .find_map(|cause| self.routes.iter().position(|(matches, _)| matches(cause)));
        let route = found.map_or(&mut self.otherwise, |index| &mut self.routes[index].1);
        route.failures = route.failures.saturating_add(1);
        route.policy.allows(&Attempt { number: route.failures, ..*attempt })
    }
}

impl<E> Route<E> {
    fn new(policy: Policy<E>) -> Self {
        Self { policy, failures: 0 }
    }

    fn fresh(&self) -> Self {
        Self::new(self.policy.clone())
    }
}

impl<E> From<Classifier<E>> for Policy<E> {
    fn from(classifier: Classifier<E>) -> Self {
        Self(Rule::Classified(Box::new(classifier)))
    }
}

impl<E> Clone for Policy<E> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Rule::Attempts(attempts) => Rule::Attempts(*attempts),
            Rule::Within(limit) => Rule::Within(*limit),
            Rule::Custom(retry) => Rule::Custom(retry.clone()),
            Rule::All(policies) => Rule::All(policies.clone()),
            Rule::Any(policies) => Rule::Any(policies.clone()),
            Rule::Classified(classifier) => Rule::Classified(Box::new(Classifier {
                outermost: classifier.outermost,
                routes: classifier
                    .routes
                    .iter()
                    .map(|(matches, route)| (matches.clone(), route.fresh()))
                    .collect(),
                otherwise: classifier.otherwise.fresh(),
            })),
        })
    }
}

partial_debug!(Policy<E>);

impl<E> fmt::Debug for Classifier<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").field("routes", &self.routes.len()).finish_non_exhaustive()
    }
}
