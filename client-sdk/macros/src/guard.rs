//! `#[breaker]` and `#[retry]`: each moves the function's body into a plain call on a handle.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Attribute, Error, Expr, FnArg, Ident, ItemFn, Meta, Pat, ReceiverKind, Result, ReturnType,
    Token, Type,
    parse::{ParseStream, Parser},
    parse_quote,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Guard {
    Breaker,
    Retry,
}

impl Guard {
    fn name(self) -> &'static str {
        match self {
            Self::Breaker => "breaker",
            Self::Retry => "retry",
        }
    }

    /// The option that names the function to call when the body gives no value.
    fn rescue(self) -> &'static str {
        match self {
            Self::Breaker => "fallback",
            Self::Retry => "recover",
        }
    }

    /// On an error the item is kept, so that its callers add no errors of their own.
    pub(crate) fn expand(self, options: TokenStream, item: TokenStream) -> TokenStream {
        self.try_expand(options, item.clone())
            .unwrap_or_else(|error| [error.into_compile_error(), item].into_iter().collect())
    }

    fn try_expand(self, tokens: TokenStream, item: TokenStream) -> Result<TokenStream> {
        let name = self.name();
        let options =
            (|input: ParseStream<'_>| Options::parse(self, input)).parse2(tokens.clone())?;
        let mut function: ItemFn = syn::parse2(item).map_err(|_| {
            Error::new(Span::call_site(), format!("#[{name}] goes on an `async fn` with a body"))
        })?;
        let result = self.result_type(&function)?;

        // The compiler expands the top attribute first, which would make it the innermost.
        if let Some(below) =
            function.attrs.iter().rposition(is_waiting_guard).filter(|_| !options.deferred)
        {
            let name = format_ident!("{name}");
            function.attrs.insert(below + 1, parse_quote!(#[::muster_sdk::#name(@ #tokens)]));
            return Ok(function.into_token_stream());
        }

        if self == Self::Retry || options.rescue.is_some() {
            function.sig.inputs.iter().try_for_each(|input| self.check_reusable(input))?;
        }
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
        let call =
            self.call(&options, function.sig.receiver().map(|this| this.self_token), &names, &body);
        let ItemFn { attrs, vis, sig, .. } = &function;
        Ok(quote!(#(#attrs)* #vis #sig { #call }))
    }

    fn call(
        self,
        options: &Options,
        this: Option<Token![self]>,
        names: &[Ident],
        body: &TokenStream,
    ) -> TokenStream {
        let [handle, rescue, why] =
            ["handle", "rescue", "why"].map(|name| Ident::new(name, Span::mixed_site()));
        let clones = names.iter().map(
            |name| quote_spanned!(name.span()=> let #name = ::core::clone::Clone::clone(&#name);),
        );
        let clones: TokenStream = clones.collect();
        let this = this.iter();
        let prepare = options.rescue.as_ref().map(|function| {
            let call = quote_spanned!(function.span()=> #function(#(#this,)* #(#names,)* #why));
            quote!(let #rescue = { #clones move |#why| #call };)
        });
        let when = options.when.iter();
        let guarded = quote!(#handle #(.when(#when))*);
        let run = match (self, &options.rescue) {
            (Self::Breaker, Some(_)) => quote!(#guarded.call_or(#body, #rescue).await),
            (Self::Breaker, None) => {
                quote!(#guarded.call(#body).await.map_err(::muster_sdk::breaker::Failure::flatten))
            }
            (Self::Retry, Some(_)) => {
                quote!(#guarded.run_or(move || { #clones #body }, #rescue).await)
            }
            (Self::Retry, None) => quote!(#guarded.run(move || { #clones #body }).await),
        };
        let source = &options.handle;
        let source = match self {
            Self::Breaker => {
                quote_spanned!(source.span()=> ::muster_sdk::breaker::Breaker::clone(&#source))
            }
            Self::Retry => {
                quote_spanned!(source.span()=> ::muster_sdk::retry::Retry::clone(&#source))
            }
        };
        quote! {
            let #handle = #source;
            #prepare
            #run
        }
    }

    fn result_type(self, function: &ItemFn) -> Result<Type> {
        let (name, signature) = (self.name(), &function.sig);
        if signature.asyncness.is_none() {
            let plain =
                if self == Self::Retry { "Retry::run_blocking" } else { "Breaker::try_acquire" };
            let message =
                format!("#[{name}] needs an `async fn`; in blocking code, call `{plain}`");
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

    fn check_reusable(self, input: &FnArg) -> Result<()> {
        let reason = match self {
            Self::Breaker => "the body and the fallback both get",
            Self::Retry => "every attempt gets",
        };
        let shared =
            |ty: &Type| matches!(ty, Type::Reference(reference) if reference.mutability.is_none());
        let problem = match input {
            FnArg::Receiver(this) => match &this.kind {
                ReceiverKind::Reference(_, _, None) => return Ok(()),
                ReceiverKind::Typed(_, ty) if shared(ty) => return Ok(()),
                _ => "`self`, so take `&self`",
            },
            FnArg::Typed(argument)
                if matches!(*argument.ty, Type::Reference(_)) && !shared(&argument.ty) =>
            {
                "this argument, so it must be `Clone`, which `&mut` is not"
            }
            FnArg::Typed(_) => return Ok(()),
        };
        Err(Error::new_spanned(input, format!("{reason} {problem}")))
    }
}

struct Options {
    /// Marked with `@`: the attribute has already let those below it go first.
    deferred: bool,
    handle: Expr,
    rescue: Option<Expr>,
    when: Option<Expr>,
}

impl Options {
    fn parse(guard: Guard, input: ParseStream<'_>) -> Result<Self> {
        let (name, rescue) = (guard.name(), guard.rescue());
        let deferred = input.parse::<Option<Token![@]>>()?.is_some();
        let start = input.span();
        let handle =
            input.parse().ok().filter(|handle| !matches!(handle, Expr::Assign(_) | Expr::Lit(_)));
        let handle = handle.ok_or_else(|| {
            Error::new(
                start,
                format!("start with an expression for the handle, as in #[{name}(self.{name})]"),
            )
        })?;
        let mut options = Self { deferred, handle, rescue: None, when: None };
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let key: Ident = input.parse()?;
            let option = match key.to_string() {
                known if known == rescue => &mut options.rescue,
                known if known == "when" => &mut options.when,
                _ => {
                    return Err(Error::new(
                        key.span(),
                        format!("#[{name}] takes `{rescue}` and `when`, not `{key}`"),
                    ));
                }
            };
            input.parse::<Token![=]>()?;
            let value = input.parse()?;
            if matches!(value, Expr::Lit(_)) {
                let message =
                    format!("name the function without quotes, as in `{key} = Self::name`");
                return Err(Error::new_spanned(value, message));
            }
            if option.replace(value).is_some() {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
        }
        Ok(options)
    }
}

fn is_waiting_guard(attribute: &Attribute) -> bool {
    let Meta::List(list) = &attribute.meta else { return false };
    let named = list
        .path
        .segments
        .last()
        .is_some_and(|last| last.ident == "breaker" || last.ident == "retry");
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
