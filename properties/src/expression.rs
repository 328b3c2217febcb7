//! Profile expressions, such as `prod & !(eu | asia)`.

const MAX_DEPTH: usize = 32;
const OPERATORS: [char; 5] = ['(', ')', '&', '|', '!'];

/// Whether `expression` holds for the active profiles, or what is wrong with it.
pub(crate) fn matches(
    expression: &str,
    is_active: &dyn Fn(&str) -> bool,
) -> Result<bool, &'static str> {
    let mut evaluator = Evaluator { rest: expression, is_active };
    let result = evaluator.chain(0)?;
    if evaluator.rest.is_empty() {
        Ok(result)
    } else {
        Err("has a `)` too many, or lacks an operator")
    }
}

/// The profiles that a comma-separated list of expressions speaks of.
pub(crate) fn names(expressions: &str) -> impl Iterator<Item = &str> {
    let words = expressions.split(|c| c == ',' || OPERATORS.contains(&c));
    words.map(str::trim).filter(|name| !name.is_empty())
}

struct Evaluator<'a> {
    rest: &'a str,
    is_active: &'a dyn Fn(&str) -> bool,
}

impl Evaluator<'_> {
    /// Operands joined by one kind of operator.
    fn chain(&mut self, depth: usize) -> Result<bool, &'static str> {
        let mut result = self.operand(depth)?;
        let mut previous = None;
        while let Some(operator) = ['&', '|'].into_iter().find(|operator| self.eat(*operator)) {
            if previous.replace(operator).is_some_and(|previous| previous != operator) {
                return Err("mixes `&` and `|` without parentheses");
            }
            let operand = self.operand(depth)?;
            result = if operator == '&' { result && operand } else { result || operand };
        }
        Ok(result)
    }

    fn operand(&mut self, depth: usize) -> Result<bool, &'static str> {
        if depth > MAX_DEPTH {
            return Err("is nested more than 32 deep");
        }
        if self.eat('!') {
            return Ok(!self.operand(depth + 1)?);
        }
        if self.eat('(') {
            let result = self.chain(depth + 1)?;
            return if self.eat(')') { Ok(result) } else { Err("lacks a `)`") };
        }
        let (profile, rest) =
            self.rest.split_at(self.rest.find(OPERATORS).unwrap_or(self.rest.len()));
        self.rest = rest;
        if profile.is_empty() {
            Err("lacks a profile next to an operator")
        } else {
            Ok((self.is_active)(profile.trim()))
        }
    }

    fn eat(&mut self, operator: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(operator).map(|rest| self.rest = rest).is_some()
    }
}
