//! A method's own attributes: `#[get("/items/{id}", idempotent)]` and `#[header("accept", "text/csv")]`.

use syn::{Attribute, Error, Ident, LitStr, Result, Token, TraitItemFn, parse::ParseStream};

const VERBS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];
/// Each is also the name of a method of `RequestBuilder`.
const FLAGS: [&str; 3] = ["idempotent", "at_most_once", "streaming"];

pub(super) struct Route {
    pub(super) verb: Ident,
    pub(super) path: LitStr,
    pub(super) flags: Vec<Ident>,
    pub(super) headers: Vec<(LitStr, LitStr)>,
}

impl Route {
    /// Removes the attributes that it reads.
    pub(super) fn take(method: &mut TraitItemFn) -> Result<Option<Self>> {
        let is_verb =
            |attribute: &mut Attribute| VERBS.iter().any(|verb| attribute.path().is_ident(verb));
        let verbs: Vec<_> = method.attrs.extract_if(.., is_verb).collect();
        let attribute = match &verbs[..] {
            [] => return Ok(None),
            [only] => only,
            [_, second, ..] => {
                return Err(Error::new_spanned(second, "a method can have only one route"));
            }
        };
        let verb = attribute.path().require_ident()?.clone();
        let usage = |_| Error::new_spanned(attribute, format!("expected #[{verb}(\"/path\")]"));
        let (path, flags) = attribute.parse_args_with(path_and_flags).map_err(usage)?;
        if let Some(unknown) = flags.iter().find(|flag| !FLAGS.iter().any(|known| flag == known)) {
            return Err(Error::new_spanned(
                unknown,
                "expected `idempotent`, `at_most_once` or `streaming`",
            ));
        }
        if let [_, second, ..] =
            flags.iter().filter(|flag| *flag != "streaming").collect::<Vec<_>>()[..]
        {
            return Err(Error::new_spanned(
                second,
                "choose one of `idempotent` and `at_most_once`",
            ));
        }
        let headers = method.attrs.extract_if(.., |attribute| attribute.path().is_ident("header"));
        let headers = headers.map(|attribute| fixed_header(&attribute)).collect::<Result<_>>()?;
        Ok(Some(Self { verb, path, flags, headers }))
    }
}

fn path_and_flags(input: ParseStream<'_>) -> Result<(LitStr, Vec<Ident>)> {
    let path = input.parse()?;
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok((
        path,
        input.parse_terminated(|flag| flag.parse::<Ident>(), Token![,])?.into_iter().collect(),
    ))
}

fn fixed_header(attribute: &Attribute) -> Result<(LitStr, LitStr)> {
    let pair =
        |input: ParseStream<'_>| Ok((input.parse()?, input.parse::<Token![,]>()?, input.parse()?));
    let usage =
        |_| Error::new_spanned(attribute, "on a method, expected #[header(\"name\", \"value\")]");
    let (name, _, value) = attribute.parse_args_with(pair).map_err(usage)?;
    check_header_name(&name)?;
    Ok((name, value))
}

pub(super) fn check_header_name(name: &LitStr) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if name.value().is_empty() || !name.value().bytes().all(allowed) {
        return Err(Error::new_spanned(name, "this is not a valid header name"));
    }
    Ok(())
}

/// Checks a path, and returns the names in its braces.
pub(super) fn placeholders(path: &LitStr) -> Result<Vec<String>> {
    let (text, fail) = (path.value(), |problem| Error::new_spanned(path, problem));
    if !text.starts_with('/') {
        return Err(fail("the path must begin with `/`, since the balancer supplies the host"));
    } else if text.contains([' ', '#']) {
        return Err(fail("percent-encode the spaces and `#` in a path"));
    } else if text.split_once('?').is_some_and(|(_, query)| query.contains('{')) {
        return Err(fail("for a value in the query, mark an argument #[query]"));
    } else if text.matches('{').count() != text.matches('}').count() {
        return Err(fail("the braces in this path do not match"));
    }
    let name = |rest: &str| match rest.split_once('}') {
        Some((name, _)) if !name.is_empty() && !name.contains('/') => Ok(name.to_owned()),
        _ => Err(fail("each pair of braces must hold a name, as in `/items/{id}`")),
    };
    text.split('{').skip(1).map(name).collect()
}
