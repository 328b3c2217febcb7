//! Values such as `{vault}:shop#password`, which stand for a field of a secret.

use std::{iter::zip, sync::Arc};

use indexmap::{IndexMap, IndexSet};
use muster_properties::Value;

use super::{Key, Vault};
use crate::{
    backend::BackendSource,
    environment::PropertySource,
    error::{Fault, ReadError},
    selector::check_file,
    source::{Request, Snapshot},
};

const MARKER: &str = "{vault}";

impl BackendSource<Vault> {
    /// Puts its field in the place of each reference in `sources`. The snapshot tells when to do so again, and has the
    /// fault if a reference leads nowhere.
    pub(crate) async fn resolve(
        &self,
        sources: &mut [PropertySource],
        request: &Request<'_>,
    ) -> Result<Option<Snapshot>, ReadError> {
        let Ok(client_token) = self.rounds.backend.client_token(request.selector) else {
            return Ok(None);
        };
        let values = sources.iter().flat_map(|source| source.properties.values());
        let references =
            Vec::from_iter(values.filter_map(|it| it.value.written().strip_prefix(MARKER)));
        if references.is_empty() {
            return Ok(None);
        }
        let paths: IndexSet<_> =
            references.into_iter().filter_map(parse).map(|it| it.0.to_owned()).collect();
        let keys = paths.iter().map(|path| Key {
            path: path.clone(),
            name_start: 0,
            application_end: None,
            client_token: client_token.clone(),
        });
        let mut snapshot = self.load_keys(keys.collect(), request, true).await?;
        let secrets = snapshot.layers.iter().flatten().flat_map(|layer| &layer.sources);
        let secrets = zip(paths.iter().map(String::as_str), secrets).collect();
        if let Err(fault) = sources.iter_mut().try_for_each(|source| fill_in(source, &secrets)) {
            snapshot.layers = Err(Arc::new(fault));
        }
        Ok(Some(snapshot))
    }
}

/// The secret and the field, from what follows the marker.
fn parse(reference: &str) -> Option<(&str, &str)> {
    let (path, field) = reference.strip_prefix(':')?.split_once('#')?;
    (check_file(path).is_ok() && !field.is_empty()).then_some((path, field))
}

fn fill_in(
    source: &mut PropertySource,
    secrets: &IndexMap<&str, &PropertySource>,
) -> Result<(), Fault> {
    let mut found = Vec::new();
    for (key, property) in source.properties.iter() {
        let Some(reference) = property.value.written().strip_prefix(MARKER) else { continue };
        let fault = |what: &str| Fault {
            commit: None,
            file: source.file.as_ref().map_or(&source.name, |file| &file.path).clone(),
            line: property.position.map(|position| position.line),
            message: format!("the value of `{key}` {what}"),
        };
        let (path, field) =
            parse(reference).ok_or_else(|| fault("is not like {vault}:SECRET#FIELD"))?;
        let value = secrets[path].properties.get(field);
        let value =
            value.ok_or_else(|| fault("refers to a secret or field that Vault does not have"))?;
        found.push((key.clone(), Value::text(value.value.to_string())));
    }
    source.put_secrets(found);
    Ok(())
}
