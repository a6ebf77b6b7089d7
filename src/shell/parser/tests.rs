use super::*;

/// Each statement as "line: command [arguments]", in one spelling.
fn read(text: &str) -> Vec<String> {
    let show = |Statement { line, variable, body }| {
        let variable = variable.map(|name| format!("{name} = ")).unwrap_or_default();
        match body {
            Value::Word(name) => format!("{line}: {variable}{name} []"),
            Value::Function(Call { name, arguments }) => {
                format!("{line}: {variable}{name} {}", Value::Array(arguments))
            }
            other => format!("{line}: {variable}{other}"),
        }
    };
    parse(text).unwrap().into_iter().map(show).collect()
}

fn literal(text: &str) -> Value {
    match parse(&format!("c {text}")).unwrap().remove(0).body {
        Value::Function(mut call) => call.arguments.remove(0),
        other => panic!("{other}"),
    }
}

fn error(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn spacing_parentheses_and_braces_are_optional() {
    for text in [
        "scan 't', {LIMIT => 1, COLUMNS => ['a']}",
        "scan't',LIMIT=>1,COLUMNS=>['a']",
        "scan('t', 'LIMIT' => 1, COLUMNS => ['a',],);",
        "scan ( 't' , {\n LIMIT => 1, # one\n\n COLUMNS => [\n'a'\n],\n}\n)",
        "scan 't',\n\n  LIMIT =>\n 1 \\\n , COLUMNS => ['a'] # done",
        "\u{FEFF}\tscan\u{A0}'t',\r\n\t{LIMIT => 1, COLUMNS => ['a']}\r\n",
    ] {
        assert_eq!(read(text), ["1: scan ['t', {LIMIT => 1, COLUMNS => ['a']}]"], "{text}");
    }
}

#[test]
fn statements_know_their_lines() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = "# it's a comment\nlist; a()\n\nb 1,\n 2\nc '#;', {}".replace('\n', ending);
        assert_eq!(read(&text), ["2: list []", "2: a []", "4: b [1, 2]", "6: c ['#;', {}]"]);
    }
}

#[test]
fn strings_follow_the_escapes_of_their_quotes() {
    for (text, bytes) in [
        (r"'a\x00\n'", &br"a\x00\n"[..]),
        (r"'it\'s \\ #{x}'", br"it's \ #{x}"),
        (r#""\x00\xfF\x7g\x414""#, b"\x00\xFF\x07gA4"),
        (r#""\0\12\3778""#, b"\0\n\xFF8"),
        (r#""\a\b\e\f\n\r\s\t\v""#, b"\x07\x08\x1B\x0C\n\r \t\x0B"),
        (r#""\"\\\q\#{ #""#, b"\"\\q#{ #"),
        (r#""é\u00e9\u{1F40B}""#, "éé🐋".as_bytes()),
        ("\"a\\\nb\r\nc\"", b"ab\nc"),
        ("'‘curly’'", "‘curly’".as_bytes()),
    ] {
        assert_eq!(literal(text), Value::Text(bytes.into()), "{text}");
    }
}

#[test]
fn numbers_and_words() {
    assert_eq!(literal("1_000"), Value::Integer(1000));
    assert_eq!(literal("-0x1F"), Value::Integer(-31));
    assert_eq!(literal("+0"), Value::Integer(0));
    assert_eq!(literal("-9223372036854775808"), Value::Integer(i64::MIN));
    assert_eq!(literal("2.50"), Value::Decimal(2.5));
    assert_eq!(literal("nil"), Value::Nil);
    assert_eq!(literal("false"), Value::Boolean(false));
    assert_eq!(literal("FOREVER"), Value::Word("FOREVER".into()));
}

#[test]
fn errors_give_the_place_and_the_cause() {
    for (text, expected) in [
        ("get 'a' 'b'", "line 1, column 9: expected a comma, found 'b'"),
        ("list\nscan ‘t’", "line 2, column 6: ‘ is a curly quote"),
        ("get 'a'，'b'", "line 1, column 8: ， is full-width punctuation"),
        ("a {LIMIT = 1}", "line 1, column 10: unexpected '='; an option is written"),
        ("t.'a'", "line 1, column 3: expected a name, found 'a'"),
        ("hbase> a ?", "line 1, column 10: unexpected '?'"),
        ("a \x1B", "line 1, column 3: unexpected character U+001B"),
        ("'t'", "line 1, column 1: expected a command, found 't'"),
        ("a 1,,2", "line 1, column 5: expected a value, found ','"),
        ("a(1) 2", "line 1, column 6: expected the end of the command, found 2"),
        ("a {LIMIT, 1}", "line 1, column 4: expected '=>' after LIMIT"),
        ("a 1 => 2", "line 1, column 3: 1 cannot be the name of an option"),
        ("a [1\n}", "line 2, column 1: expected a comma, or ']' to close the '[' on line 1"),
        ("a 007", "line 1, column 3: 007 starts with 0"),
        ("a 1e3", "line 1, column 3: 1e3 is not a number"),
        ("a 0.00001", "line 1, column 3: 0.00001 is too large or too small"),
        ("a 9223372036854775808", "line 1, column 3: 9223372036854775808 does not fit"),
        (r#"a "\xg""#, r"line 1, column 4: \x needs hex digits"),
        (r#"a "\400""#, r"line 1, column 4: a byte is at most \377"),
        (r#"a "\uD800""#, r"line 1, column 4: \u needs the number of a character"),
        (r#"a "\u12""#, r"line 1, column 4: \u needs the number of a character"),
        (r#"a "r#{i}""#, "line 1, column 5: #{...} is not evaluated"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.to_string().starts_with(expected), "{text} gave {error}");
        assert!(!error.unfinished, "{text}");
    }
}

#[test]
fn a_missing_quote_is_traced_to_its_line() {
    assert_eq!(
        error("get 't', 'r\nscan 't'"),
        "line 2, column 7: expected a comma, found t \
         (does the string on line 1 lack its closing quote?)"
    );
}

#[test]
fn input_that_ends_inside_a_statement_is_unfinished() {
    for text in ["a 'b\n", "a \"b\\", "a 1,\n", "a B =>\n", "a {B\n", "a [1\n", "a(\n", "a 1 \\\n"]
    {
        let error = parse(text).unwrap_err();
        assert!(error.unfinished && error.at.line == 1, "{text} gave {error}");
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| format!("a {}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(parse(&nested(100)).unwrap().len(), 1);
    assert_eq!(
        error(&nested(100_000)),
        "line 1, column 103: brackets are nested more than 100 deep"
    );
}

#[test]
fn a_statement_is_given_before_the_next_line_is_read() {
    let mut parser = Parser::new(&b"list 'a'\n\xFF\n"[..]);
    assert_eq!(parser.statement().unwrap().unwrap().body.to_string(), "list('a')");
    let error = parser.statement().unwrap_err().to_string();
    assert!(error.starts_with("line 2, column 1: this line is not UTF-8"), "{error}");
}

#[test]
fn any_input_gives_statements_or_an_error_within_it() {
    let parts: Vec<_> = r#"a ' " \ \x \u { } [ ] ( ) , ; => = # - 0 9 . _ é nil"#
        .split(' ')
        .chain([" ", "\n", "\r\n"])
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let tail = (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]);
        let text: String = ["a "].into_iter().chain(tail).collect();
        match parse(&text) {
            Ok(statements) => assert_eq!(statements[0].line, 1, "{text}"),
            Err(error) => assert!(error.at.line <= text.lines().count(), "{text} gave {error}"),
        }
    }
}

#[test]
fn assignments_and_methods() {
    for (text, expected) in [
        ("t = get_table 't'", "1: t = get_table ['t']"),
        ("x =\n [1]", "1: x = [1]"),
        ("t.put 'r', 'v'.to_s", "1: t.put('r', 'v'.to_s())"),
        ("get_table('t').scan LIMIT => 1", "1: get_table('t').scan({LIMIT => 1})"),
        ("a F => b.C::D.new(1, E.new)", "1: a [{F => b.C().D().new(1, E.new())}]"),
    ] {
        assert_eq!(read(text), [expected]);
    }
}

#[test]
fn a_pasted_prompt_is_dropped_outside_strings() {
    for prompt in ["hbase(main):001:0>", "hbase:012:0> ", "  hbase> ", "minke> "] {
        let text = format!("{prompt}a 1,\nhbase(main):002:0* '\nhbase>'\n{prompt}");
        assert_eq!(read(&text), [r"1: a [1, '\x0Ahbase>']"]);
    }
}

#[test]
fn mutated_scripts_parse_or_fail_cleanly() {
    let seeds: Vec<_> = include_str!("../../../tests/shell/filters.txt")
        .lines()
        .filter_map(|line| line.strip_prefix("> "))
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut script = seeds[random.usize(..seeds.len())].as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..script.len());
            match random.u8(..3) {
                0 => drop(script.remove(at)),
                1 => script.insert(at, random.choice(*b"'\"\\()[]{},.:=> \n0\xFF").unwrap()),
                _ => script[at] = random.u8(..),
            }
        }
        match crate::shell::check_syntax(&script) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
        }
    }
    assert!(accepted > 2000, "{accepted}");
}
