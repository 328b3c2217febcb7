//! Finding and listing the keys that may stop a start.

use muster_properties::Setting;

use super::SpringFile;

/// The variables that are taken for Spring's. Under shorter prefixes, Kubernetes and shells set some of their own, such
/// as `KEYCLOAK_SERVICE_HOST`.
const VARIABLE_PREFIXES: [&str; 7] = [
    "SPRING_",
    "EUREKA_",
    "SECURITY_OAUTH2_",
    "OKTA_OAUTH2_",
    "KEYCLOAK_REALM",
    "KEYCLOAK_AUTH",
    "JHIPSTER_SECURITY_",
];

impl SpringFile<'_> {
    /// The keys that nothing has read yet, and the key that each of Spring's variables stands for.
    pub(super) fn unread_with_variables(&self) -> Vec<Setting> {
        let variables = self.files.variables.properties().iter().filter(|(name, property)| {
            VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !property.value.written().is_empty()
        });
        let variables = variables.map(|(name, _)| Setting {
            key: name.to_lowercase().replace('_', "."),
            origin: format!("the variable {name}"),
        });
        self.reader.unread().into_iter().chain(variables).collect()
    }
}

pub(super) fn is_under_any(setting: &Setting, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| setting.is_under(prefix))
}

/// Each key with its place, and never its value.
pub(super) fn list(settings: &[Setting]) -> String {
    let each = settings.iter().map(|Setting { key, origin }| format!("{key} ({origin})"));
    each.collect::<Vec<_>>().join(", ")
}
