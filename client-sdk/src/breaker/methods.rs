//! A breaker for each method or route of a service, so that one that fails does not cut off the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use muster_properties::canonical_key;
use serde::de::IgnoredAny;

use super::{Breaker, core::Core, settings::Settings};
use crate::{
    config::Live,
    policies::Draft,
    route::{ByRoute, Route},
};

/// The breakers that take their settings and their mode from a service's.
pub(super) struct Methods {
    /// The service's settings, as given in code.
    draft: Draft<Settings>,
    breakers: ByRoute<Breaker>,
    in_use: AtomicBool,
    /// The configured methods that the service does not have, once a client knows which it has.
    unknown: OnceLock<Live<Vec<String>>>,
}

impl Methods {
    pub(super) fn new(draft: Draft<Settings>) -> Self {
        Self { draft, breakers: ByRoute::default(), in_use: false.into(), unknown: OnceLock::new() }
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

    /// Warns of settings for a gRPC method that is not among `paths`, now and when the configuration changes.
    pub(crate) fn expect_methods<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        let Methods { draft, unknown, .. } = &self.0.methods;
        let Some(config) = &draft.config else { return };
        let names = paths.flat_map(|path| [&path[1..], path.rsplit('/').next().unwrap_or(path)]);
        let known: BTreeSet<_> = names.map(canonical_key).collect();
        let prefix = format!("muster.breaker.{}.methods", draft.name);
        unknown.get_or_init(|| {
            config.derive_or(Vec::new(), move |reader| {
                let named = reader.get::<BTreeMap<String, IgnoredAny>>(&prefix)?;
                let mut names = Vec::from_iter(named.unwrap_or_default().into_keys());
                // The name of an HTTP route has a space after its method.
                names.retain(|name| !name.contains(' ') && !known.contains(&canonical_key(name)));
                for method in &names {
                    tracing::warn!(method, "{prefix} names a method that is not in the descriptor");
                }
                Ok(names)
            })
        });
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, MemorySource};

    #[tokio::test]
    async fn finds_settings_for_a_method_that_the_service_lacks() {
        let source = MemorySource::new();
        let config = Config::builder().source(source.clone()).load().await.unwrap();
        let breaker = Breaker::builder("stock").build_following(&config);
        breaker.expect_methods(["/shop.Stock/GetItem", "/shop.Stock/Reserve"].into_iter());
        let yaml = "muster.breaker.stock.methods:
            get-item.trials: 2
            '[shop.Stock/Reserve]': { trials: 2 }
            '[GET /items]': { trials: 2 }
            Resrve: { trials: 2 }";
        source.set(yaml).await.unwrap();
        assert_eq!(*breaker.0.methods.unknown.get().unwrap().get(), ["Resrve"]);
    }
}
