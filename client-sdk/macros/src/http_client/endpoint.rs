//! One method of the trait, checked, and the code that makes its request.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{
    Error, FnArg, Ident, LitStr, ReceiverKind, Result, ReturnType, Signature, TraitItemFn, Type,
    spanned::Spanned,
};

use super::{
    argument::{Argument, Place},
    route::{self, Route},
    types,
};

pub(super) struct Endpoint {
    route: Route,
    arguments: Vec<Argument>,
    output: Output,
}

/// How the response becomes the method's value.
struct Output {
    reader: Reader,
    /// A 404 is `None`.
    optional: bool,
    span: Span,
}

#[derive(PartialEq)]
enum Reader {
    Nothing,
    Text,
    Bytes,
    Response,
    Json,
}

impl Endpoint {
    /// Removes the arguments' attributes.
    pub(super) fn take(method: &mut TraitItemFn, mut route: Route, prefix: &str) -> Result<Self> {
        check_signature(method)?;
        route::placeholders(&route.path)?;
        route.path = LitStr::new(&format!("{prefix}{}", route.path.value()), route.path.span());
        let placeholders = route::placeholders(&route.path)?;
        let mut arguments = Vec::new();
        for input in &mut method.sig.inputs {
            if let FnArg::Typed(input) = input {
                arguments.push(Argument::take(input, &placeholders)?);
            }
        }
        for placeholder in &placeholders {
            let fills =
                |it: &&Argument| matches!(&it.place, Place::Path(key) if key == placeholder);
            if arguments.iter().filter(fills).count() != 1 {
                let problem = format!(
                    "{{{placeholder}}} needs one argument, of that name or marked #[path(\"{placeholder}\")]"
                );
                return Err(Error::new_spanned(&route.path, problem));
            }
        }
        let mut bodies = arguments.iter().filter(|argument| argument.place.is_body());
        match (bodies.next(), bodies.next()) {
            (_, Some(second)) => {
                Err(Error::new_spanned(&second.name, "a request can have only one body"))
            }
            (Some(body), _) if route.verb == "get" || route.verb == "head" => {
                let problem =
                    "servers ignore the body of a GET or HEAD; use #[query(flatten)] or #[post]";
                Err(Error::new_spanned(&body.name, problem))
            }
            _ => Ok(Self { output: Output::of(&method.sig)?, route, arguments }),
        }
    }

    /// The request is built before the future is, so the arguments need not be `Send`.
    pub(super) fn body(&self) -> TokenStream {
        let Route { verb, path, flags, headers } = &self.route;
        let verb = format_ident!("{}", verb.to_string().to_uppercase());
        let request = Ident::new("request", Span::mixed_site());
        let headers = headers.iter().map(|(name, value)| quote!(.header(#name, #value)));
        // Spring answers in XML when it can and is not told otherwise.
        let accept = (self.output.reader == Reader::Json && !self.sets_header("accept"))
            .then(|| quote!(.header("accept", "application/json")));
        // Bodies come last, so that a content type from an argument replaces their own.
        let (bodies, others): (Vec<_>, Vec<_>) =
            self.arguments.iter().partition(|it| it.place.is_body());
        let arguments = others.iter().chain(&bodies).map(|argument| argument.add_to(&request));
        let mutable = (!self.arguments.is_empty()).then(|| quote!(mut));
        let read = self.output.read(&request);
        quote! {
            let #mutable #request = self.0.request(::muster_sdk::http::Method::#verb, #path).route(#path)
                #(.#flags())* #(#headers)* #accept;
            #(#arguments)*
            async move { #read }
        }
    }

    fn sets_header(&self, wanted: &str) -> bool {
        let is_wanted = |name: &str| name.eq_ignore_ascii_case(wanted);
        self.route.headers.iter().any(|(name, _)| is_wanted(&name.value()))
            || self
                .arguments
                .iter()
                .any(|it| matches!(&it.place, Place::Header(name) if is_wanted(name)))
    }
}

fn check_signature(method: &TraitItemFn) -> Result<()> {
    let signature = &method.sig;
    let receiver = signature.receiver().map(|receiver| &receiver.kind);
    let problem = if signature.asyncness.is_none() {
        "a method with a route must be an `async fn`"
    } else if !matches!(receiver, Some(ReceiverKind::Reference(_, _, None))) {
        "a method with a route must take `&self`"
    } else if method.default.is_some() {
        "a method with a route cannot have a body too"
    } else {
        return Ok(());
    };
    Err(Error::new_spanned(&signature.ident, problem))
}

impl Output {
    fn of(signature: &Signature) -> Result<Self> {
        let problem = "a request can fail, so this method must return `Result<T, E>`, where `E: From<CallError>`";
        let ReturnType::Type(_, result) = &signature.output else {
            return Err(Error::new_spanned(&signature.ident, problem));
        };
        let value = types::name_and_argument(result).filter(|(name, _)| name.ends_with("Result"));
        let value = value
            .and_then(|(_, value)| value)
            .ok_or_else(|| Error::new_spanned(result, problem))?;
        let (value, optional) = match types::name_and_argument(value) {
            Some((name, Some(inner))) if name == "Option" => (inner, true),
            _ => (value, false),
        };
        let reader = match (value, types::name_and_argument(value)) {
            (Type::Tuple(tuple), _) if tuple.elems.is_empty() => Reader::Nothing,
            (_, Some((name, None))) if name == "String" => Reader::Text,
            (_, Some((name, None))) if name == "Bytes" => Reader::Bytes,
            (_, Some((name, None))) if name == "Response" => Reader::Response,
            _ => Reader::Json,
        };
        Ok(Self { reader, optional, span: result.span() })
    }

    fn read(&self, request: &Ident) -> TokenStream {
        let (span, response) = (self.span, Ident::new("response", Span::mixed_site()));
        let value = match self.reader {
            Reader::Nothing => {
                quote_spanned!(span=> #response.bytes().await.map(::core::mem::drop))
            }
            Reader::Text => quote_spanned!(span=> #response.text().await),
            Reader::Bytes => quote_spanned!(span=> #response.bytes().await),
            Reader::Response => {
                quote_spanned!(span=> ::core::result::Result::<_, ::muster_sdk::CallError>::Ok(#response))
            }
            Reader::Json => quote_spanned!(span=> #response.json().await),
        };
        let value = match self.optional {
            // JSON has its own way to say that there is nothing: `null`, or no content.
            true if self.reader == Reader::Json => value,
            true => quote!(#value.map(::core::option::Option::Some)),
            false => value,
        };
        let not_found = self.optional.then(|| {
            quote! {
                if #response.status() == ::muster_sdk::http::StatusCode::NOT_FOUND {
                    return ::core::result::Result::Ok(::core::option::Option::None);
                }
            }
        });
        // Only this conversion points at the return type, so that a missing `From` is reported there and lints are not.
        let send = quote_spanned!(span=> #request.send().await?);
        quote! {
            let #response = #send;
            #not_found
            #value.map_err(::core::convert::From::from)
        }
    }
}
