//! `#[lock]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, ExprLit, Ident, Lit, LitStr, Member, Result, ext::IdentExt, spanned::Spanned,
};

use crate::wrap::{Wrapped, Wrapper};

const LOCK: Wrapper = Wrapper {
    name: "lock",
    field: "locks",
    options: &["key", "wait", "lease", "fixed_lease"],
    blocking: None,
};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    LOCK.expand(options, item, call)
}

fn call(function: Wrapped<'_>) -> Result<TokenStream> {
    let Wrapped { options, body, .. } = function;
    if let (Some(_), Some(fixed)) = (options.get("lease"), options.get("fixed_lease")) {
        return Err(Error::new_spanned(fixed, "give either `lease` or `fixed_lease`"));
    }
    let name = match options.get("key") {
        Some(Expr::Lit(ExprLit { lit: Lit::Str(template), .. })) => fill(template, &function)?,
        Some(expression) => quote!((#expression)),
        None => digest(&function),
    };
    // Each of the other options is named after its setter.
    let settings = options.values.iter().filter(|(key, _)| key != "key");
    let settings = settings.map(|(key, value)| duration(key, value).map(|it| quote!(.#key(#it))));
    let settings = settings.collect::<Result<TokenStream>>()?;
    let (locks, request) = (&options.handle, Ident::new("request", Span::mixed_site()));
    let name = quote!(::core::convert::AsRef::<str>::as_ref(&#name));
    let lock = quote_spanned!(locks.span()=> ::muster_sdk::locks::Locks::lock(&#locks, #name));
    Ok(quote! {
        let #request = #lock #settings;
        #request.run(#body).await?
    })
}

fn duration(key: &Ident, value: &Expr) -> Result<TokenStream> {
    let Expr::Lit(ExprLit { lit, .. }) = value else { return Ok(value.to_token_stream()) };
    let time = match lit {
        Lit::Str(text) if key == "wait" && text.value() == "forever" => {
            return Ok(quote!(::core::time::Duration::MAX));
        }
        Lit::Str(text) => humantime::parse_duration(&text.value()).ok(),
        _ => None,
    };
    let message = || format!(r#"give `{key}` a time with its unit, such as "500ms" or "2s""#);
    let time = time.ok_or_else(|| Error::new_spanned(lit, message()))?;
    let (seconds, nanos) = (time.as_secs(), time.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
}

/// Turns a template into a `format!`, which by itself would not take fields.
fn fill(template: &LitStr, function: &Wrapped<'_>) -> Result<TokenStream> {
    let error = |message: String| Error::new(template.span(), message);
    let text = template.value();
    let (mut format, mut values, mut rest) = (String::new(), Vec::new(), text.as_str());
    while let Some((before, after)) = rest.split_once('{') {
        format.push_str(before);
        if let Some(after) = after.strip_prefix('{') {
            format.push_str("{{");
            rest = after;
            continue;
        }
        let (hole, after) = after
            .split_once('}')
            .ok_or_else(|| error("a `{` is never closed; write `{{` for a brace".into()))?;
        let (path, style) = hole.split_at(hole.find(':').unwrap_or(hole.len()));
        values.push(value(path, function).ok_or_else(|| {
            error(format!("`{{{path}}}` is not an argument of this function, or a field of one"))
        })?);
        format.extend(["{", style, "}"]);
        rest = after;
    }
    let format = LitStr::new(&(format + rest), template.span());
    Ok(quote!(::std::format!(#format #(, #values)*)))
}

fn value(path: &str, function: &Wrapped<'_>) -> Option<TokenStream> {
    let mut parts = path.split('.').map(str::trim);
    // The function's own tokens are used, since they may come from another macro's scope.
    let root = match parts.next()? {
        "self" => function.signature.receiver()?.self_token.to_token_stream(),
        root => {
            let root = root.trim_start_matches("r#");
            function.names.iter().find(|name| name.unraw() == root)?.to_token_stream()
        }
    };
    let fields: Vec<Member> =
        parts.map(|field| syn::parse_str(field).ok()).collect::<Option<_>>()?;
    Some(quote!(#root #(.#fields)*))
}

/// The name of a call that has no key.
fn digest(function: &Wrapped<'_>) -> TokenStream {
    let arguments = function
        .names
        .iter()
        .map(|name| quote_spanned!(name.span()=> ::muster_sdk::locks::argument_json(&#name)));
    quote!({
        fn __muster_marker() {}
        ::muster_sdk::locks::call_name(__muster_marker, [#(#arguments),*])?
    })
}
