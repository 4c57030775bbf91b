//! `$GENERATE START-STOP[/STEP] RECORD`: one record for each number of a range.

use super::Word;

/// BIND's and CoreDNS's limit for one line.
const MAX_COUNT: usize = 65_536;

pub struct Generator<'a> {
    numbers: std::iter::StepBy<std::ops::RangeInclusive<u32>>,
    template: &'a [Word],
}

impl<'a> Generator<'a> {
    pub fn new(range: &Word, template: &'a [Word]) -> Result<Self, String> {
        let parse = || {
            let (ends, step) = range.text.split_once('/').unwrap_or((&range.text, "1"));
            let (start, stop) = ends.split_once('-')?;
            let step = step.parse().ok().filter(|&step| step > 0)?;
            let numbers = (start.parse::<u32>().ok()?..=stop.parse().ok()?).step_by(step);
            (1..=MAX_COUNT).contains(&numbers.size_hint().0).then_some(numbers)
        };
        let numbers = parse().ok_or_else(|| {
            format!("`{}` is not START-STOP[/STEP] with up to {MAX_COUNT} numbers", range.text)
        })?;
        Ok(Self { numbers, template })
    }
}

/// Gives the words of each record.
impl Iterator for Generator<'_> {
    type Item = Result<Vec<Word>, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let number = self.numbers.next()?;
        let words = self.template.iter().map(|word| match fill(&word.text, number) {
            Some(text) => Ok(Word { text, quoted: word.quoted }),
            None => Err(format!("`{}` has a bad ${{OFFSET[,WIDTH[,d|o|x|X]]}}", word.text)),
        });
        Some(words.collect())
    }
}

/// Puts `number` in the place of each `$`. `$$` and `\$` stand for the sign itself.
fn fill(template: &str, number: u32) -> Option<String> {
    let (mut text, mut chars) = (String::new(), template.chars());
    while let Some(next) = chars.next() {
        let rest = chars.as_str();
        match next {
            '\\' => text.extend([next].into_iter().chain(chars.next())),
            '$' if rest.starts_with('$') => text.extend(chars.next()),
            '$' if rest.starts_with('{') => {
                let (modifiers, after) = rest[1..].split_once('}')?;
                text += &modified(number, modifiers)?;
                chars = after.chars();
            }
            '$' => text += &number.to_string(),
            _ => text.push(next),
        }
    }
    Some(text)
}

fn modified(number: u32, modifiers: &str) -> Option<String> {
    let mut parts = modifiers.splitn(3, ',');
    let number = number.checked_add_signed(parts.next()?.parse().ok()?)?;
    let width = usize::from(parts.next().unwrap_or("0").parse::<u8>().ok()?);
    Some(match parts.next().unwrap_or("d") {
        "d" => format!("{number:0width$}"),
        "o" => format!("{number:0width$o}"),
        "x" => format!("{number:0width$x}"),
        "X" => format!("{number:0width$X}"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn a_number_takes_an_offset_a_width_and_a_base() {
        assert_eq!(fill(r"a$-${-1,3}-${0,2,X}-$$\$", 10).unwrap(), r"a10-009-0A-$\$");
        for bad in ["${", "${-11}", "${0,1,n}", "${0,999}", "${0,1,d,d}"] {
            assert_eq!(fill(bad, 10), None, "{bad}");
        }
    }
}
