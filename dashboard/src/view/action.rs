//! The buttons that change something, and what became of those that were pressed.

use std::time::Duration;

use maud::{Markup, html};

use super::{Context, Tone, format::moment, notice};
use crate::feed::operations::{Stage, Subject};

/// How long a result stays on its page. The journal keeps it for longer.
const SHOWN_FOR: Duration = Duration::from_secs(3600);
const MAX_SHOWN: usize = 3;

/// A button, and the dialog in which its action is confirmed. `fields` has the explanation and the action's inputs.
pub(crate) fn button(name: &str, verb: &str, question: &str, fields: &Markup) -> Markup {
    html! {
        div.action data-key=(name) {
            button type="button" data-opens { (verb) }
            dialog aria-label=(question) {
                form method="post" action="act" data-action {
                    h2 { (question) }
                    input type="hidden" name="action" value=(name);
                    (fields)
                    output {}
                    footer {
                        button type="button" data-closes { "Close" }
                        button.primary type="submit" { (verb) }
                    }
                }
            }
        }
    }
}

/// The progress or the result of the visitor's latest actions on the subjects that are `wanted`.
pub(crate) fn results(cx: &Context<'_>, wanted: impl Fn(&Subject) -> bool) -> Markup {
    let operations = cx.operations();
    let recent =
        operations.iter().filter(|it| it.started.elapsed().unwrap_or_default() < SHOWN_FOR);
    html! {
        @for operation in recent.filter(|it| wanted(&it.subject)).take(MAX_SHOWN) {
            @let (stage, text) = cx.watch(operation.progress.clone());
            div.result data-key=(operation.title) {
                (notice(tone(stage), &operation.title, &html! { " " (moment(Some(operation.started))) p { (text) } }))
            }
        }
    }
}

fn tone(stage: Stage) -> Tone {
    match stage {
        Stage::Running => Tone::Info,
        Stage::Done => Tone::Good,
        Stage::Doubtful => Tone::Warn,
        Stage::Failed => Tone::Bad,
        Stage::Refused => Tone::Refused,
    }
}
