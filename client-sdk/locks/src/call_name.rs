//! The name that `#[lock]` gives a call when it has no `key`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::{LockError, sorted_sets::SortedSets};

/// For `#[lock]`: one argument as canonical JSON: equal maps and sets give equal text, whatever their order.
pub fn argument_json(argument: &(impl Serialize + ?Sized)) -> Result<Value, LockError> {
    let mut json = serde_json::to_value(SortedSets(argument))
        .map_err(Arc::new)
        .map_err(LockError::Argument)?;
    json.sort_all_objects();
    Ok(json)
}

/// For `#[lock]`: the MD5 of a function's path and the JSON array of its arguments. `marker` is a function
/// declared in that function's body, which is the only way to learn a method's path.
pub fn call_name<const N: usize>(
    marker: impl Fn(),
    arguments: [Result<Value, LockError>; N],
) -> Result<String, LockError> {
    let marker = std::any::type_name_of_val(&marker);
    let enclosing = marker.rsplit_once("::").map_or(marker, |(enclosing, _)| enclosing);
    let function = enclosing.trim_end_matches("::{{closure}}");
    let arguments = Value::Array(arguments.into_iter().collect::<Result<_, _>>()?);
    Ok(format!("{:x}", md5::compute(format!("{function}{arguments}"))))
}
