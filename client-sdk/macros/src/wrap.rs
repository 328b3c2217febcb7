//! What the attributes share: each moves a function's body into a plain call on a handle.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Error, Expr, FnArg, Ident, ItemFn, Meta, Pat, Result, ReturnType, Signature, Token,
    Type,
    parse::{ParseStream, Parser},
    parse_quote,
    visit_mut::{self, VisitMut},
};

/// The attributes that can be stacked on one function.
const WRAPPERS: [&str; 3] = ["breaker", "lock", "retry"];

/// One of the attributes.
pub(crate) struct Wrapper {
    pub(crate) name: &'static str,
    /// A typical field for its handle.
    pub(crate) field: &'static str,
    pub(crate) options: &'static [&'static str],
    /// What to call in blocking code, if anything can be.
    pub(crate) blocking: Option<&'static str>,
}

/// A function, taken apart.
pub(crate) struct Wrapped<'a> {
    pub(crate) options: &'a Options,
    /// As it was written.
    pub(crate) signature: &'a Signature,
    /// A plain name for each argument but `self`.
    pub(crate) names: &'a [Ident],
    /// The body as an `async move` block, which takes the arguments by those names.
    pub(crate) body: &'a TokenStream,
}

impl Wrapper {
    /// Replaces the function's body with what `call` makes of it.
    ///
    /// On an error the item is kept, so that its callers add no errors of their own.
    pub(crate) fn expand(
        &self,
        options: TokenStream,
        item: TokenStream,
        call: impl FnOnce(Wrapped<'_>) -> Result<TokenStream>,
    ) -> TokenStream {
        self.try_expand(options, item.clone(), call)
            .unwrap_or_else(|error| [error.into_compile_error(), item].into_iter().collect())
    }

    fn try_expand(
        &self,
        tokens: TokenStream,
        item: TokenStream,
        call: impl FnOnce(Wrapped<'_>) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let name = self.name;
        let options =
            (|input: ParseStream<'_>| Options::parse(self, input)).parse2(tokens.clone())?;
        let mut function: ItemFn = syn::parse2(item).map_err(|_| {
            Error::new(Span::call_site(), format!("#[{name}] goes on an `async fn` with a body"))
        })?;
        let result = self.result_type(&function.sig)?;

        // The compiler expands the top attribute first, which would make it the innermost.
        if let Some(below) =
            function.attrs.iter().rposition(is_waiting_wrapper).filter(|_| !options.deferred)
        {
            let name = format_ident!("{name}");
            function.attrs.insert(below + 1, parse_quote!(#[::muster_sdk::#name(@ #tokens)]));
            return Ok(function.into_token_stream());
        }

        let signature = &function.sig.clone();
        let (names, bindings) = name_arguments(&mut function);
        let statements = &function.block.stmts;
        let body = quote!(async move {
            // Tells `?` in the body what to convert errors into.
            if let ::core::option::Option::Some(result) = ::core::option::Option::None::<#result> {
                return result;
            }
            #(#bindings)*
            #(#statements)*
        });
        let call = call(Wrapped { options: &options, signature, names: &names, body: &body })?;
        let ItemFn { attrs, vis, sig, .. } = &function;
        Ok(quote!(#(#attrs)* #vis #sig { #call }))
    }

    fn result_type(&self, signature: &Signature) -> Result<Type> {
        let name = self.name;
        if signature.asyncness.is_none() {
            let advice = self.blocking.map(|plain| format!("; in blocking code, call `{plain}`"));
            let message = format!("#[{name}] needs an `async fn`{}", advice.unwrap_or_default());
            return Err(Error::new_spanned(signature.fn_token, message));
        }
        let ReturnType::Type(_, result) = &signature.output else {
            let message = format!(
                "#[{name}] needs a function that returns a `Result`, to tell when it failed"
            );
            return Err(Error::new_spanned(&signature.ident, message));
        };
        let mut result = Type::clone(result);
        InferImplTrait.visit_type_mut(&mut result);
        Ok(result)
    }
}

/// An attribute's arguments: a handle, and then `key = value` pairs.
pub(crate) struct Options {
    /// Marked with `@`: the attribute has already let those below it go first.
    deferred: bool,
    pub(crate) handle: Expr,
    pub(crate) values: Vec<(Ident, Expr)>,
}

impl Options {
    pub(crate) fn get(&self, key: &str) -> Option<&Expr> {
        self.values.iter().find(|(given, _)| given == key).map(|(_, value)| value)
    }

    fn parse(wrapper: &Wrapper, input: ParseStream<'_>) -> Result<Self> {
        let Wrapper { name, field, options: known, .. } = wrapper;
        let deferred = input.parse::<Option<Token![@]>>()?.is_some();
        let start = input.span();
        let handle =
            input.parse().ok().filter(|handle| !matches!(handle, Expr::Assign(_) | Expr::Lit(_)));
        let handle = handle.ok_or_else(|| {
            Error::new(
                start,
                format!("start with an expression for the handle, as in #[{name}(self.{field})]"),
            )
        })?;
        let mut options = Self { deferred, handle, values: Vec::new() };
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let key: Ident = input.parse()?;
            if !known.iter().any(|known| key == known) {
                let (last, others) = known.split_last().expect("each attribute has options");
                let others = others.join("`, `");
                let message = format!("#[{name}] takes `{others}` and `{last}`, not `{key}`");
                return Err(Error::new(key.span(), message));
            }
            if options.get(&key.to_string()).is_some() {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
            input.parse::<Token![=]>()?;
            options.values.push((key, input.parse()?));
        }
        Ok(options)
    }
}

fn is_waiting_wrapper(attribute: &Attribute) -> bool {
    let Meta::List(list) = &attribute.meta else { return false };
    let last = list.path.segments.last();
    let named = last.is_some_and(|last| WRAPPERS.iter().any(|name| last.ident == name));
    named && !list.tokens.to_string().starts_with('@')
}

/// Gives each argument a plain name, and returns the names and the `let`s that restore the patterns.
fn name_arguments(function: &mut ItemFn) -> (Vec<Ident>, Vec<TokenStream>) {
    let (mut names, mut bindings) = (Vec::new(), Vec::new());
    for (index, input) in function.sig.inputs.iter_mut().enumerate() {
        let FnArg::Typed(argument) = input else { continue };
        let name = match &*argument.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument{index}", span = Span::mixed_site()),
        };
        let pattern = std::mem::replace(&mut *argument.pat, parse_quote!(#name));
        if pattern != *argument.pat {
            bindings.push(quote!(let #pattern = #name;));
        }
        names.push(name);
    }
    (names, bindings)
}

/// `impl Trait` is not allowed inside a body.
struct InferImplTrait;

impl VisitMut for InferImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
