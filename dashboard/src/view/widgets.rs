//! Cards, tables, forms and pagers that several pages use. They bound how much a page can show.

use maud::{Markup, Render, html};

use super::{Href, Tone, format::whole};

pub(crate) const ROWS_PER_PAGE: usize = 50;
/// With the number of rows, this bounds the size of a page.
const MAX_VALUE_BYTES: usize = 8 * 1024;

pub(crate) fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

/// Text from outside. It is a link only if it is an `http` or `https` URL.
pub(crate) fn value(text: &str) -> Markup {
    if text.len() > MAX_VALUE_BYTES {
        return html! { (text[..text.floor_char_boundary(MAX_VALUE_BYTES)]) "…" };
    }
    let url = url::Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && !text.contains([' ', ',', '\n', '*'])
    });
    html! {
        @match url {
            Some(url) => a href=(url) rel="noreferrer" target="_blank" { (text) },
            None if text.is_empty() => span.muted { "–" },
            None => (text),
        }
    }
}

/// A page's title, after the links to what it is part of.
pub(crate) fn heading(breadcrumbs: &[(&str, Href)], title: &str, beside: &Markup) -> Markup {
    html! {
        div.heading data-key="heading" {
            div.title {
                @for (text, href) in breadcrumbs { a href=(href) { (text) } span.muted aria-hidden="true" { "/" } }
                h1 { (title) }
            }
            (beside)
        }
    }
}

pub(crate) fn tabs(current: &str, tabs: &[(&str, Href)]) -> Markup {
    html! {
        nav.tabs aria-label="Views" {
            @for (text, href) in tabs {
                a href=(href) aria-current=[(*text == current).then_some("page")] { (text) }
            }
        }
    }
}

pub(crate) fn card(title: &str, corner: &Markup, body: &Markup) -> Markup {
    html! { section.card data-key=(title) { header { h2 { (title) } (corner) } (body) } }
}

/// A headline figure. Its tone shows only when there is something to count.
pub(crate) fn stat(label: &str, count: usize, tone: Tone, href: &Href) -> Markup {
    let tone = if count == 0 { Tone::Plain } else { tone };
    html! { a.stat.(tone) href=(href) { span { (label) } b { (whole(count)) } } }
}

/// A headline figure that is no count, with a note beside its label.
pub(crate) fn figure(label: &str, value: &str, tone: Tone, note: &str) -> Markup {
    html! { div.stat.(tone) data-key=(label) { span { (label) " " small { (note) } } b { (value) } } }
}

/// A table, whose rows become blocks on a phone. A column whose name begins with `#` holds numbers.
pub(crate) fn table(columns: &[&str], rows: &Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for column in columns {
                    th.number[column.starts_with('#')] scope="col" { (column.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

/// A form that changes the page's parameters as it is filled in. It drops all but its own and those in `keep`.
pub(crate) fn filters(here: &Href, keep: &[&str], fields: &Markup) -> Markup {
    html! {
        form.filters role="search" data-key="filters" {
            (fields)
            @for name in keep { input type="hidden" name=(name) value=(here.get(name)); }
        }
    }
}

/// A field for the parameter `name`, with its label before it.
pub(crate) fn field(here: &Href, name: &str, label: &str) -> Markup {
    html! {
        label.field { span { (label) } input name=(name) value=(here.get(name)) autocapitalize="none" spellcheck="false"; }
    }
}

pub(crate) fn search(here: &Href, hint: &str) -> Markup {
    search_or_open(here, hint, None)
}

/// A search box in which Enter leads to `prefix`, followed by what is typed.
pub(crate) fn search_or_open(here: &Href, hint: &str, prefix: Option<&str>) -> Markup {
    html! {
        input type="search" name="q" value=(here.get("q")) placeholder=(hint) aria-label=(hint)
            data-enter=[prefix] aria-keyshortcuts="/" autocomplete="off" spellcheck="false";
    }
}

/// Each option is a value and its text.
pub(crate) fn select<'a>(
    here: &Href,
    name: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Markup {
    html! {
        select name=(name) aria-label=(name) {
            @for (value, text) in options {
                option value=(value) data-key=(value) selected[value == here.get(name)] { (text) }
            }
        }
    }
}

/// The page that the parameter `name` asks for, counted from 0. It may be past the last.
pub(crate) fn page_index(here: &Href, name: &str) -> u32 {
    here.get(name).parse().unwrap_or(1_u32).saturating_sub(1)
}

/// The page of `items` that the parameter `name` asks for, and the links to its neighbours.
pub(crate) fn paged<'a, T>(
    here: &Href,
    name: &str,
    items: &'a [T],
    size: usize,
) -> (&'a [T], Markup) {
    let page = items.chunks(size).take(page_index(here, name) as usize + 1).next_back();
    (page.unwrap_or_default(), pager(here, name, items.len(), size))
}

/// The links to the neighbouring pages of a list of `total` items.
pub(crate) fn pager(here: &Href, name: &str, total: usize, size: usize) -> Markup {
    let last = total.div_ceil(size).max(1);
    let page = (page_index(here, name) as usize + 1).min(last);
    html! {
        @if last > 1 {
            nav.pager aria-label="Pages" {
                span.muted { (whole((page - 1) * size + 1)) "–" (whole(total.min(page * size))) " of " (whole(total)) }
                a.button.quiet rel="prev" href=[(page > 1).then(|| here.with(name, page - 1))] { "Previous" }
                a.button.quiet rel="next" href=[(page < last).then(|| here.with(name, page + 1))] { "Next" }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_is_cut() {
        let shown = value(&"€".repeat(MAX_VALUE_BYTES)).0;
        assert!(shown.len() <= MAX_VALUE_BYTES + 3 && shown.ends_with("€…"));
    }

    #[test]
    fn only_web_urls_are_links() {
        assert!(
            value("https://example.com/a?b=\"c")
                .0
                .starts_with("<a href=\"https://example.com/a?b=%22c\"")
        );
        for text in
            ["javascript:alert(1)", "data:text/html,x", "//example.com", "http://a, http://b"]
        {
            assert_eq!(value(text).0, text);
        }
    }
}
