//! `#[http_client]`: a trait whose methods describe requests becomes a client that makes them.

mod argument;
mod endpoint;
mod route;
mod types;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{
    Error, Item, ItemTrait, LitStr, Result, ReturnType, TraitItem, TraitItemFn, parse::Parser,
    parse_quote,
};

use self::{endpoint::Endpoint, route::Route};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    try_expand(options, item).unwrap_or_else(Error::into_compile_error)
}

fn try_expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let prefix = parse_prefix(options)?;
    let mut api = parse_trait(item)?;
    let mut methods = Vec::new();
    for item in &mut api.items {
        let TraitItem::Fn(method) = item else {
            return Err(Error::new_spanned(item, "an HTTP client's trait can hold only methods"));
        };
        match Route::take(method)? {
            Some(route) => methods.push(implement(method, route, &prefix)?),
            None if method.default.is_some() => make_send(method),
            None => {
                let problem =
                    "this method needs a route, such as #[get(\"/items\")], or a body of its own";
                return Err(Error::new_spanned(&method.sig.ident, problem));
            }
        }
    }

    let (visibility, name) = (&api.vis, &api.ident);
    let client = format_ident!("{name}Client");
    let summary = format!("Makes the requests that [`{name}`] describes. Clones are cheap.");
    Ok(quote! {
        #api

        #[doc = #summary]
        #[derive(Clone, Debug)]
        #visibility struct #client(::muster_sdk::http::HttpClient);

        impl #client {
            /// Sends its requests through `http`, such as `muster.http("catalog").client()`.
            #visibility fn new(http: ::muster_sdk::http::HttpClient) -> Self {
                Self(http)
            }
        }

        impl #name for #client {
            #(#methods)*
        }
    })
}

fn parse_prefix(options: TokenStream) -> Result<String> {
    let mut prefix = String::new();
    let parser = syn::meta::parser(|option| {
        if !option.path.is_ident("path") {
            return Err(option.error("the only option is `path = \"/prefix\"`"));
        }
        let path: LitStr = option.value()?.parse()?;
        route::placeholders(&path)?;
        prefix = path.value().trim_end_matches('/').to_owned();
        Ok(())
    });
    parser.parse2(options)?;
    Ok(prefix)
}

fn parse_trait(item: TokenStream) -> Result<ItemTrait> {
    match syn::parse2(item)? {
        Item::Trait(api) if api.generics.params.is_empty() => Ok(api),
        Item::Trait(api) => Err(Error::new_spanned(
            api.generics,
            "an HTTP client's trait cannot be generic; its methods can",
        )),
        _ => Err(Error::new(proc_macro2::Span::call_site(), "#[http_client] goes on a trait")),
    }
}

/// Leaves `method` as the trait should declare it, and returns the client's version.
fn implement(method: &mut TraitItemFn, route: Route, prefix: &str) -> Result<TokenStream> {
    let body = Endpoint::take(method, route, prefix)?.body();
    make_send(method);
    let conditions = method.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let signature = &method.sig;
    Ok(quote!(#(#conditions)* #signature { #body }))
}

/// Promises that an `async fn`'s future is `Send`, so that code which is generic over the trait can be spawned.
fn make_send(method: &mut TraitItemFn) {
    if method.sig.asyncness.take().is_none() {
        return;
    }
    let output = match &method.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, output) => quote!(#output),
    };
    method.sig.output =
        parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
    if let Some(body) = &mut method.default {
        *body = parse_quote!({ async move #body });
        // The body may hold `&self` across an await.
        if method.sig.receiver().is_some() {
            method
                .sig
                .generics
                .make_where_clause()
                .predicates
                .push(parse_quote!(Self: ::core::marker::Sync));
        }
    }
}
