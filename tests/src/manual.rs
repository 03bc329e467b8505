//! Reads the manual, so that tests can run what it prints.

use crate::paths;

/// A page of Markdown, split into its fenced blocks and the text around them.
pub struct Page {
    /// Each block's language and text.
    blocks: Vec<(String, String)>,
    pub prose: String,
}

impl Page {
    /// `path` is relative to the repository.
    #[track_caller]
    pub fn read(path: &str) -> Self {
        Self::parse(&std::fs::read_to_string(paths::repository(path)).expect(path))
    }

    pub fn parse(text: &str) -> Self {
        let mut page = Self { blocks: Vec::new(), prose: String::new() };
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let Some((indent, language)) =
                line.split_once("```").filter(|(before, _)| before.trim().is_empty())
            else {
                page.prose.extend([line, "\n"]);
                continue;
            };
            let inside = lines.by_ref().take_while(|line| line.trim() != "```");
            let inside = inside.flat_map(|line| [line.strip_prefix(indent).unwrap_or(line), "\n"]);
            page.blocks.push((language.to_owned(), inside.collect()));
        }
        page
    }

    /// The language of each block but the diagrams, in order.
    pub fn languages(&self) -> Vec<&str> {
        let languages = self.blocks.iter().map(|(language, _)| language.as_str());
        languages.filter(|language| *language != "mermaid").collect()
    }

    pub fn all(&self, language: &str) -> Vec<&str> {
        let blocks = self.blocks.iter().filter(|(its, _)| its == language);
        blocks.map(|(_, text)| text.as_str()).collect()
    }

    /// The blocks of one language. It fails when the page gains one that the caller does not run.
    #[track_caller]
    pub fn blocks<const COUNT: usize>(&self, language: &str) -> [&str; COUNT] {
        let blocks = self.all(language);
        blocks.try_into().unwrap_or_else(|all| panic!("not {COUNT} blocks of {language}: {all:#?}"))
    }

    /// What stands between single backticks.
    pub fn code_spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }
}
