//! The corner of every page that names the visitor, and offers to sign in or out.

use maud::{Markup, html};

use crate::{assets, session::Visitor, view::Href};

pub(super) fn account(visitor: &Visitor, here: &Href) -> Markup {
    html! {
        @if let Some(name) = &visitor.name {
            span.user { (name) }
            form method="post" action="sign-out" { button.quiet { "Sign out" } }
        } @else if visitor.may_sign_in {
            a.button.quiet href=(Href::new("sign-in").with("next", here)) { "Sign in" }
        }
        @if visitor.needs_renewal { script type="module" src=(assets::url("session.js")) {} }
    }
}
