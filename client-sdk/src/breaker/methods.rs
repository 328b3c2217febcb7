//! A breaker for each method or route of a service, so that one that fails does not cut off the others.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Breaker, core::Core, settings::Settings};
use crate::{
    policies::Draft,
    route::{ByRoute, Route},
};

/// The breakers that take their settings and their mode from a service's.
pub(super) struct Methods {
    /// The service's settings, as given in code.
    draft: Draft<Settings>,
    breakers: ByRoute<Breaker>,
    in_use: AtomicBool,
}

impl Methods {
    pub(super) fn new(draft: Draft<Settings>) -> Self {
        Self { draft, breakers: ByRoute::default(), in_use: AtomicBool::new(false) }
    }
}

impl Breaker {
    /// The breakers of a service's methods or routes, if its clients have one for each and have called any.
    pub fn methods(&self) -> Vec<Self> {
        self.0.methods.breakers.values()
    }

    /// A client will judge each method by itself.
    pub(crate) fn split(&self) {
        self.0.methods.in_use.store(true, Relaxed);
    }

    /// `None` if the service has too many methods for this one to get its own.
    pub(crate) fn of_method(&self, route: Route<'_>) -> Option<Self> {
        let breakers = &self.0.methods.breakers;
        breakers.get(route).or_else(|| {
            let breaker = breakers.get_or_add(route, || self.new_method(route))?;
            breaker.set_mode(self.0.mode());
            Some(breaker)
        })
    }

    /// This breaker and its methods', less this one while its methods' take all its calls.
    pub(super) fn with_methods(&self) -> impl Iterator<Item = Self> + use<> {
        let is_shown = !self.0.methods.in_use.load(Relaxed) || self.0.was_called();
        is_shown.then(|| self.clone()).into_iter().chain(self.methods())
    }

    fn new_method(&self, route: Route<'_>) -> Self {
        let mut draft = self.0.methods.draft.clone();
        let short_name = route.path.rsplit('/').next().filter(|_| route.method.is_none());
        let names = short_name.map(String::from).into_iter().chain([route.to_string()]);
        draft.subsections = names.map(|name| format!("methods[{name}]")).collect();
        let config = draft.config.clone().unwrap_or_default();
        let settings = draft.follow_or(*self.0.settings.get(), &config);
        let name = format!("{}/{route}", self.0.name).into();
        Self(Core::new(
            name,
            self.0.group.clone(),
            self.0.is_metered,
            None,
            settings,
            Methods::new(draft),
        ))
    }
}
