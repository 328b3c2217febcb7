//! `#[breaker]` and `#[retry]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Error, Expr, FnArg, Ident, ReceiverKind, Result, Type, spanned::Spanned};

use crate::wrap::{Wrapped, Wrapper};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Guard {
    Breaker,
    Retry,
}

impl Guard {
    /// The option that names the function to call when the body gives no value.
    fn rescue(self) -> &'static str {
        match self {
            Self::Breaker => "fallback",
            Self::Retry => "recover",
        }
    }

    pub(crate) fn expand(self, options: TokenStream, item: TokenStream) -> TokenStream {
        let (name, known, blocking) = match self {
            Self::Breaker => ("breaker", &["fallback", "when"], "Breaker::try_acquire"),
            Self::Retry => ("retry", &["recover", "when"], "Retry::run_blocking"),
        };
        let wrapper = Wrapper { name, field: name, options: known, blocking: Some(blocking) };
        wrapper.expand(options, item, |function| self.call(function))
    }

    fn call(self, Wrapped { options, signature, names, body }: Wrapped<'_>) -> Result<TokenStream> {
        if let Some((key, value)) = options.values.iter().find(|(_, it)| matches!(it, Expr::Lit(_)))
        {
            let message = format!("name the function without quotes, as in `{key} = Self::name`");
            return Err(Error::new_spanned(value, message));
        }
        let rescuer = options.get(self.rescue());
        if self == Self::Retry || rescuer.is_some() {
            signature.inputs.iter().try_for_each(|input| self.check_reusable(input))?;
        }
        let [handle, rescue, why] =
            ["handle", "rescue", "why"].map(|name| Ident::new(name, Span::mixed_site()));
        let clones = names.iter().map(
            |name| quote_spanned!(name.span()=> let #name = ::core::clone::Clone::clone(&#name);),
        );
        let clones: TokenStream = clones.collect();
        let this = signature.receiver().map(|this| this.self_token).into_iter();
        let prepare = rescuer.map(|function| {
            let call = quote_spanned!(function.span()=> #function(#(#this,)* #(#names,)* #why));
            quote!(let #rescue = { #clones move |#why| #call };)
        });
        let when = options.get("when").into_iter();
        let guarded = quote!(#handle #(.when(#when))*);
        let run = match (self, rescuer) {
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
        Ok(quote! {
            let #handle = #source;
            #prepare
            #run
        })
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
