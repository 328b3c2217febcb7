//! What the words in a search box match.

/// Words that must each be in a text, in any case. A `*` in one stands for anything.
pub(crate) struct Search(Vec<String>);

impl Search {
    pub(crate) fn new(typed: &str) -> Self {
        Self(typed.split_whitespace().map(str::to_lowercase).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` must be in lower case.
    pub(crate) fn matches(&self, text: &str) -> bool {
        self.0.iter().all(|word| {
            let mut parts = word.split('*');
            parts.try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        })
    }

    /// Like [`matches`](Self::matches), for several texts in any case.
    pub(crate) fn matches_in(&self, texts: &[&str]) -> bool {
        self.is_empty() || self.matches(&texts.join(" ").to_lowercase())
    }

    /// Whether each word is a whole word of `text`, as `10.0.0.1` is not of `10.0.0.12`.
    pub(crate) fn matches_exactly(&self, text: &str) -> bool {
        self.0.iter().all(|word| text.split(' ').any(|whole| whole == word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_anything() {
        let matches = |typed| Search::new(typed).matches("shop.order.placed 7");
        assert!(matches("SHOP.*") && matches("7 *.order.*") && matches("shop*placed"));
        assert!(!matches("placed*shop") && !matches("shop.* 8"));
    }

    #[test]
    fn an_exact_match_is_of_whole_words() {
        let search = Search::new("127.0.1.2");
        assert!(search.matches("a 127.0.1.20") && !search.matches_exactly("a 127.0.1.20"));
        assert!(search.matches_exactly("a 127.0.1.2 127.0.1.2:80"));
    }
}
