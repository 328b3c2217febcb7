//! Where in the request an argument goes.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::{
    Attribute, Error, Ident, LitStr, Meta, Pat, PatType, Result, ext::IdentExt, spanned::Spanned,
};

use super::{route::check_header_name, types};

const ATTRIBUTES: [&str; 4] = ["path", "query", "header", "body"];

pub(super) struct Argument {
    pub(super) name: Ident,
    pub(super) place: Place,
    is_hash_key: bool,
    /// It is an `Option`, a `Vec` or a slice, and is sent once for each value.
    repeats: bool,
    type_span: proc_macro2::Span,
}

pub(super) enum Place {
    Path(String),
    Query(String),
    QueryFields,
    Header(String),
    Json,
    Form,
    Bytes,
}

impl Place {
    pub(super) fn is_body(&self) -> bool {
        matches!(self, Self::Json | Self::Form | Self::Bytes)
    }

    fn parse(attribute: &Attribute, argument: &Ident) -> Result<Self> {
        let kind = attribute.path().require_ident()?.to_string();
        let own_name = argument.unraw().to_string();
        let given_name = attribute.parse_args::<LitStr>().ok();
        let word = attribute.parse_args::<Ident>().ok().map(|word| word.to_string());
        let bare = matches!(attribute.meta, Meta::Path(_));
        let usage = |forms| Err(Error::new_spanned(attribute, format!("expected {forms}")));
        match (&*kind, given_name, word.as_deref()) {
            ("path", _, _) if bare => Ok(Self::Path(own_name)),
            ("path", Some(name), _) => Ok(Self::Path(name.value())),
            ("path", ..) => usage("#[path] or #[path(\"name\")]"),
            ("query", _, _) if bare => Ok(Self::Query(own_name)),
            ("query", Some(name), _) => Ok(Self::Query(name.value())),
            ("query", _, Some("flatten")) => Ok(Self::QueryFields),
            ("query", ..) => usage("#[query], #[query(\"name\")] or #[query(flatten)]"),
            ("header", _, _) if bare => Ok(Self::Header(own_name.replace('_', "-"))),
            ("header", Some(name), _) => {
                check_header_name(&name).map(|()| Self::Header(name.value()))
            }
            ("header", ..) => usage("#[header] or #[header(\"name\")]"),
            _ if bare => Ok(Self::Json),
            (_, _, Some("form")) => Ok(Self::Form),
            (_, _, Some("bytes")) => Ok(Self::Bytes),
            _ => usage("#[body], #[body(form)] or #[body(bytes)]"),
        }
    }
}

impl Argument {
    /// Removes the attributes that it reads.
    pub(super) fn take(input: &mut PatType, placeholders: &[String]) -> Result<Self> {
        let Pat::Ident(pattern) = &*input.pat else {
            return Err(Error::new_spanned(&input.pat, "give this argument a plain name"));
        };
        let name = pattern.ident.clone();
        let is_hash_key =
            input.attrs.extract_if(.., |it| it.path().is_ident("hash_key")).count() > 0;
        let is_ours = |it: &mut Attribute| ATTRIBUTES.iter().any(|ours| it.path().is_ident(ours));
        let place = match &input.attrs.extract_if(.., is_ours).collect::<Vec<_>>()[..] {
            [] => Place::Path(name.unraw().to_string()),
            [only] => Place::parse(only, &name)?,
            [_, second, ..] => {
                return Err(Error::new_spanned(second, "an argument can go in only one place"));
            }
        };
        if let Place::Path(placeholder) = &place
            && !placeholders.contains(placeholder)
        {
            let problem = format!(
                "`{name}` goes nowhere: put {{{placeholder}}} in the path, or mark it #[query], #[header] or #[body]"
            );
            return Err(Error::new_spanned(&name, problem));
        }
        let repeats = types::is_repeated(&input.ty);
        Ok(Self { name, place, is_hash_key, repeats, type_span: input.ty.span() })
    }

    /// Statements that add it to `request`. A missing `Display` or `Serialize` is reported at the argument's type.
    pub(super) fn add_to(&self, request: &Ident) -> TokenStream {
        let span = self.type_span;
        // The name resolves as the user's, and errors point at its type.
        let mut name = self.name.clone();
        name.set_span(name.span().located_at(span));
        let text = quote_spanned!(span=> ::std::string::ToString::to_string(&#name));
        let call = match &self.place {
            Place::Path(key) => quote_spanned!(span=> param(#key, &#name)),
            Place::Query(key) => quote_spanned!(span=> query(&[(#key, &#name)])),
            Place::QueryFields => quote_spanned!(span=> query(&#name)),
            Place::Header(key) => quote_spanned!(span=> header(#key, #text)),
            Place::Json => quote_spanned!(span=> json(&#name)),
            Place::Form => quote_spanned!(span=> form(&#name)),
            Place::Bytes => quote_spanned!(span=> body(#name)),
        };
        let key =
            self.is_hash_key.then(|| quote_spanned!(span=> #request = #request.hash_key(#text);));
        let add = quote_spanned!(span=> #key #request = #request.#call;);
        match self.place {
            Place::Query(_) | Place::Header(_) if self.repeats => {
                quote_spanned!(span=> for #name in #name.iter() { #add })
            }
            _ => add,
        }
    }
}
