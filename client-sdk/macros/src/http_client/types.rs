//! What can be told about a type from how it is written.

use syn::{GenericArgument, PathArguments, Type};

/// The last name in the type's path, and its first type argument.
pub(super) fn name_and_argument(ty: &Type) -> Option<(String, Option<&Type>)> {
    let last = match ty {
        Type::Path(path) => path.path.segments.last()?,
        Type::Group(group) => return name_and_argument(&group.elem),
        _ => return None,
    };
    let argument = match &last.arguments {
        PathArguments::AngleBracketed(list) => match list.args.first() {
            Some(GenericArgument::Type(argument)) => Some(argument),
            _ => None,
        },
        _ => None,
    };
    Some((last.ident.to_string(), argument))
}

pub(super) fn is_repeated(ty: &Type) -> bool {
    match ty {
        Type::Reference(reference) => is_repeated(&reference.elem),
        Type::Slice(_) | Type::Array(_) => true,
        _ => name_and_argument(ty).is_some_and(|(name, _)| name == "Option" || name == "Vec"),
    }
}
