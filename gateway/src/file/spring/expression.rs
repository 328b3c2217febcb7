//! The part of Spring's expression language that the discovery locator's keys use: text, `serviceId` and `metadata`,
//! with `String`'s common methods, comparisons and conditions. An expression is evaluated while it is read.

use std::fmt;

use anyhow::{Context, bail, ensure};

use crate::{
    regex::{Budget, Regex, Replacement},
    services::Metadata,
};

/// Bounds the recursion, since each level needs one of these signs.
const MAX_NESTING_SIGNS: usize = 64;

/// What an expression is about.
#[derive(Clone, Copy)]
pub(super) struct Instance<'a> {
    pub(super) service_id: &'a str,
    /// `None` tries the expression out, with `1` for every key.
    pub(super) metadata: Option<&'a Metadata>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Number(usize),
    Text(String),
    List(Vec<Value>),
    Metadata,
    /// What would have thrown in Java. It is a value so that `and`, `or` and `?` can pass over it.
    Failed,
}

struct Evaluator<'a> {
    rest: &'a str,
    instance: Instance<'a>,
}

pub(super) fn evaluate(text: &str, instance: Instance<'_>) -> anyhow::Result<Value> {
    ensure!(text.matches(['(', '[', '{', '?']).count() <= MAX_NESTING_SIGNS, "it is too complex");
    let mut evaluator = Evaluator { rest: text, instance };
    let value = evaluator.expression()?;
    ensure!(evaluator.rest.trim().is_empty(), "it has an operator that is not supported");
    Ok(value)
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
            _ => f.write_str("null"),
        }
    }
}

impl Value {
    /// As Spring converts it, so that metadata can be a condition.
    pub(super) fn truth(&self) -> Option<bool> {
        match &*self.to_string().to_lowercase() {
            "true" | "on" | "yes" | "1" => Some(true),
            "false" | "off" | "no" | "0" => Some(false),
            _ => None,
        }
    }

    fn of_truth(truth: Option<bool>) -> Self {
        truth.map_or(Self::Failed, Self::Bool)
    }
}

impl<'a> Evaluator<'a> {
    /// Takes the next sign or word, if it is one of these.
    fn eat(&mut self, tokens: &[&str]) -> bool {
        let rest = self.rest.trim_start();
        let after = tokens.iter().find_map(|token| {
            let (start, after) = rest.split_at_checked(token.len())?;
            let goes_on =
                token.ends_with(char::is_alphabetic) && after.starts_with(char::is_alphanumeric);
            (start.eq_ignore_ascii_case(token) && !goes_on).then_some(after)
        });
        after.map(|after| self.rest = after).is_some()
    }

    fn expect(&mut self, sign: &str) -> anyhow::Result<()> {
        ensure!(self.eat(&[sign]), "a `{sign}` is missing");
        Ok(())
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let (word, rest) =
            rest.split_at(rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()));
        self.rest = rest;
        word
    }

    fn expression(&mut self) -> anyhow::Result<Value> {
        let first = self.either()?;
        if self.eat(&["?:"]) {
            let other = self.expression()?;
            return Ok(if first == Value::Null || first == Value::Text(String::new()) {
                other
            } else {
                first
            });
        }
        if !self.eat(&["?"]) {
            return Ok(first);
        }
        let (yes, (), no) = (self.expression()?, self.expect(":")?, self.expression()?);
        Ok(first.truth().map_or(Value::Failed, |holds| if holds { yes } else { no }))
    }

    fn either(&mut self) -> anyhow::Result<Value> {
        self.logic(&["||", "or"], true, |this| this.logic(&["&&", "and"], false, Self::comparison))
    }

    /// The first operand that is `decisive` decides.
    fn logic(
        &mut self,
        operators: &[&str],
        decisive: bool,
        operand: fn(&mut Self) -> anyhow::Result<Value>,
    ) -> anyhow::Result<Value> {
        let mut value = operand(self)?;
        while self.eat(operators) {
            let next = operand(self)?.truth();
            value = Value::of_truth(
                value.truth().and_then(|it| if it == decisive { Some(it) } else { next }),
            );
        }
        Ok(value)
    }

    fn comparison(&mut self) -> anyhow::Result<Value> {
        let left = self.sum()?;
        if self.eat(&["matches"]) {
            let right = self.sum()?;
            return self.call(left, "matches", &[right]);
        }
        let wants_equal = self.eat(&["==", "eq"]);
        if !wants_equal && !self.eat(&["!=", "ne"]) {
            return Ok(left);
        }
        let right = self.sum()?;
        let has_failed = left == Value::Failed || right == Value::Failed;
        Ok(Value::of_truth((!has_failed).then(|| (left == right) == wants_equal)))
    }

    fn sum(&mut self) -> anyhow::Result<Value> {
        let mut sum = self.negation()?;
        while self.eat(&["+"]) {
            sum = match (sum, self.negation()?) {
                (Value::Failed, _) | (_, Value::Failed) => Value::Failed,
                (Value::Number(a), Value::Number(b)) => Value::Number(a.saturating_add(b)),
                (a, b) => Value::Text(format!("{a}{b}")),
            };
        }
        Ok(sum)
    }

    fn negation(&mut self) -> anyhow::Result<Value> {
        let is_negated = self.eat(&["!", "not"]);
        let value = self.chain()?;
        Ok(if is_negated { Value::of_truth(value.truth().map(|it| !it)) } else { value })
    }

    /// A value with the keys and calls that follow it.
    fn chain(&mut self) -> anyhow::Result<Value> {
        let mut value = self.primary()?;
        loop {
            let is_safe = self.eat(&["?."]);
            if is_safe || self.eat(&["."]) {
                let (method, stays_null) = (self.word(), is_safe && value == Value::Null);
                let arguments = self.arguments()?;
                let result = self.call(value, method, &arguments)?;
                value = if stays_null { Value::Null } else { result };
            } else if self.eat(&["["]) {
                // A bare word is a key too.
                let is_quoted = self.rest.trim_start().starts_with(['\'', '"']);
                let key =
                    if is_quoted { self.expression()? } else { Value::Text(self.word().into()) };
                self.expect("]")?;
                value = self.call(value, "get", &[key])?;
            } else {
                return Ok(value);
            }
        }
    }

    fn arguments(&mut self) -> anyhow::Result<Vec<Value>> {
        self.expect("(")?;
        self.items(")")
    }

    fn items(&mut self, end: &str) -> anyhow::Result<Vec<Value>> {
        let mut items = Vec::new();
        while !self.eat(&[end]) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(self.expression()?);
        }
        Ok(items)
    }

    fn primary(&mut self) -> anyhow::Result<Value> {
        if self.eat(&["("]) {
            return self.expression().and_then(|value| self.expect(")").map(|()| value));
        }
        if self.eat(&["{"]) {
            return self.items("}").map(Value::List);
        }
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(&[quote])) {
            return self.quoted(quote).map(Value::Text);
        }
        let word = self.word();
        if word.starts_with("get") {
            self.arguments()?;
        }
        Ok(match &*word.to_lowercase() {
            "serviceid" | "getserviceid" => Value::Text(self.instance.service_id.to_owned()),
            "metadata" | "getmetadata" => Value::Metadata,
            "null" => Value::Null,
            other => other.parse().map(Value::Bool).or(other.parse().map(Value::Number)).context(
                "expected text in quotes, a number, `serviceId` or `metadata`; each value here is an expression",
            )?,
        })
    }

    /// A quote within it is written twice.
    fn quoted(&mut self, quote: &str) -> anyhow::Result<String> {
        let mut text = String::new();
        loop {
            let (piece, rest) = self.rest.split_once(quote).context("a quote is not closed")?;
            text.push_str(piece);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if !rest.starts_with(quote) {
                return Ok(text);
            }
            text.push_str(quote);
        }
    }

    fn call(&self, on: Value, method: &str, arguments: &[Value]) -> anyhow::Result<Value> {
        use Value::{Bool, Failed, Null, Number, Text};

        if let (Value::List(items), "contains", [item]) = (&on, method, arguments) {
            return Ok(if *item == Failed { Failed } else { Bool(items.contains(item)) });
        }
        let text = on.to_string();
        let entry =
            |key: &str| self.instance.metadata.map_or(Some("1".into()), |it| it.get(key).cloned());
        let part = |part: Option<&str>| part.map_or(Failed, |it| Text(it.to_owned()));
        let result = match (method, arguments) {
            _ if arguments.contains(&Failed) => Failed,
            ("get", [Text(key)]) => entry(key).map_or(Null, Text),
            ("getOrDefault", [Text(key), default]) => entry(key).map_or(default.clone(), Text),
            ("containsKey", [Text(key)]) => Bool(entry(key).is_some()),
            ("toLowerCase", []) => Text(text.to_lowercase()),
            ("toUpperCase", []) => Text(text.to_uppercase()),
            ("toString", []) => Text(text),
            ("length", []) => Number(text.len()),
            ("concat", [Text(more)]) => Text(text + more),
            ("substring", [Number(start)]) => part(text.get(*start..)),
            ("substring", [Number(start), Number(end)]) => part(text.get(*start..*end)),
            ("replace", [Text(old), Text(new)]) => Text(text.replace(old, new)),
            ("replaceAll", [Text(regex), Text(new)]) => {
                let regex: Regex = regex.parse()?;
                let new = Replacement::new(new, &regex, str::to_owned)?;
                part(regex.replace_all(&text, &new).ok().as_deref())
            }
            ("matches", [Text(regex)]) => {
                let budget = Budget::default();
                let matches = regex.parse::<Regex>()?.matches(&text, &budget);
                budget.check().map_or(Failed, |()| Bool(matches))
            }
            ("contains", [Text(other)]) => Bool(text.contains(other)),
            ("startsWith", [Text(other)]) => Bool(text.starts_with(other)),
            ("endsWith", [Text(other)]) => Bool(text.ends_with(other)),
            ("equals", [other]) => Bool(on == *other),
            ("equalsIgnoreCase", [other]) => {
                Bool(*other != Null && text.eq_ignore_ascii_case(&other.to_string()))
            }
            _ => bail!("the method `{method}` is not supported with these arguments"),
        };
        let is_of_map = matches!(method, "get" | "getOrDefault" | "containsKey");
        let suits = if is_of_map { on == Value::Metadata } else { matches!(on, Text(_)) };
        Ok(if suits { result } else { Failed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_expressions_have_springs_values() {
        let metadata = [("edge".to_owned(), "true".to_owned())].into();
        let instance = Instance { service_id: "SHOP-API", metadata: Some(&metadata) };
        for (text, expected) in [
            ("'/' + serviceId.toLowerCase() + '/**'", "/shop-api/**"),
            ("'it''s '+\"${x}\"", "it's ${x}"),
            ("serviceId.replace('-API', '').substring(1)", "HOP"),
            ("serviceId.replaceAll('(.+)-.*', '$1')", "SHOP"),
            ("metadata['path'] ?: serviceId", "SHOP-API"),
            ("metadata[edge] == 'true' ? 1 + 1 : 0", "2"),
            ("metadata['x'] != null and metadata['x'].contains('a')", "false"),
            ("metadata['x']?.length() == null", "true"),
            ("!serviceId.endsWith('x') && (false OR serviceId matches '.*-API')", "true"),
            ("{'a', 'shop-api'}.contains(serviceId.toLowerCase())", "true"),
            ("'true'.equals(getMetadata().get('edge'))", "true"),
        ] {
            assert_eq!(evaluate(text, instance).unwrap().to_string(), expected, "{text}");
        }
        assert!(evaluate("metadata['x'].length() != 1", instance).unwrap() == Value::Failed);
        for text in ["/a/**", "host", "T(System).exit(0)", "'a", "1 - 1", "serviceId.intern()"] {
            assert!(evaluate(text, instance).is_err(), "{text}");
        }
    }
}
