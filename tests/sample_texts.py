"""Small texts in the formats that corpora come in."""


def transcript(body, age="2;03.04"):
    people = [("CHI", age, "Target_Child"), ("MOT", "", "Mother"), ("BRO", "", "Brother")]
    listed = ", ".join(f"{code} {role}" for code, _, role in people)
    ids = "".join(f"@ID:\teng|X|{code}|{age}||||{role}|||\n" for code, age, role in people)
    return f"@UTF8\n@Begin\n@Participants:\t{listed}\n{ids}{body}@End\n"


TALK = transcript(
    "*MOT:\tthe [/] the doggy\n\t&-um ran .\n%mor:\tdet|the n|doggy\n"
    "*CHI:\tdoggy !\n*BRO:\tmine .\n*MOT:\t&=laughs .\n"
    "*MOT:\t(be)cause we don't want ice+cream +... \x15100_200\x15\n"
    "%mor:\tconj|because pro:sub|we mod|do~neg|not v|want n|+n|ice+n|cream +...\n"
)


def conllu(*sentences):
    def row(number, form, tag="_", misc="_"):
        return "\t".join([number, form, "_", tag, *"_____", misc])

    blocks = ("\n".join(row(*word.split()) for word in each.split(", ")) for each in sentences)
    return "# newdoc id = a\n" + "\n\n# newdoc\n".join(blocks)


BOOK = """The Project Gutenberg EBook of Tales

*** START OF THIS PROJECT GUTENBERG EBOOK A VERY LONG
TITLE ***

Produced by Some
Volunteers

CHAPTER I


Once upon
a time.



CHAPTER II

The
end.
End of the Project Gutenberg EBook of Tales
*** END OF THIS PROJECT GUTENBERG EBOOK TALES ***
The licence.
"""

BABYLM = {
    "aochildes.train": (
        "do n't go .\ndo n't go .\n\nit costs $ 5 ,or 3 % .",
        '"Don\'t go."\n\n"It costs $5, or 3%."',
    ),
    "childes.dev": (
        "= = = a/b.cha = = =\n*MOT:\tlook!\n= = = c.cha = = =\n*CHI:\tno",
        '"Look!"\n\n"No"',
    ),
    "bnc_spoken.train": ("well ( yes ) .\n.\nat 10:30:go", '"Well (yes)."\n"At 10:30: go"'),
    "switchboard.train.txt": ("A:\t-Right.\nB:\tRight.\nB:\tcafÃ©", '"Right."\n"café"'),
    "open_subtitles.test": ('- Go!\n[door]\nTom:\n\n\n"No"', '"Go!"\n[door]\nTom:\n\n"No"'),
    "qed.train": ("R &amp;amp; D\n&lt;i&gt;x\n1 -> 2\n00:01:\nyes", '"R & D"\n"yes"'),
    "cbt.train": ("`` Go , '' he said -LRB- twice -RRB- .", '"Go," he said (twice).'),
    "children_stories.train": ("Title\n\n    One “day”\n\nNext", 'Title\n[TAB] One "day"\n\nNext'),
    "gutenberg.train": ("a\nb\n\nc\n\n\nd\ne\n\n\nf\ng", "a b\nc\nd e\n\nf g"),
    "wikipedia.train": (
        "= = = A = = =\n\nSee [[b|c]].[12]\nCategory:D\n\n= = = E = = =\nf",
        "A\nSee b.\n\nE\nf",
    ),
    "simple_wikipedia.train": (
        "Ay\nAy is a commune in France.\n\nCats\nCats &amp; dogs.[1]",
        "Cats\nCats & dogs.",
    ),
}

# As the organisers have written their files since 2024.
BABYLM |= {
    "gutenberg.dev": (
        "= = = PG1 = = =\nCHAPTER I\nIt rained.\n“Come in,” she said.\n\n= = = PG2 = = =\nRun",
        'CHAPTER I\nIt rained.\n"Come in," she said.\n\nRun',
    ),
    "gutenberg.test": (
        f"Title\n{'far ' * 40}away.\nThe end.\n\nNext\nbook",
        f"Title\n{'far ' * 40}away.\nThe end.\n\nNext\nbook",
    ),
    "childes.train": (
        "[playing with toys]\n*MOT:\tit's [the ball] dirty. [laughs]\n%add:\tCHI\n*CHI:\t\n"
        "*CHI:\t[nods].\n*FAT:\ttha''s ⌈a⌉ jack+in+the+box! %int: loud\n"
        '*MOT:\t" ↫h-h↫hello."\n*CHI:\twe(\'ve) won [says [softly] wan] 5%. [points to',
        '"It\'s dirty."\n"Tha\'s a jack in the box!"\n"Hello."\n"We\'ve won 5%."',
    ),
    "switchboard.dev": ("A:\tYeah. No. *two utts?", '"Yeah. No."'),
    "open_subtitles.dev": ("{\\pos(192,220)}- Tell them.", '"Tell them."'),
    "simple_wiki.dev": ("= = = A = = =\nOne.&lt;br&gt;Two, as 1 &lt; 2.", "A\nOne. Two, as 1 < 2."),
}

SUBTITLED = "Hello there, Tom & Ann.\nWho is it?\nMe.\nIt was 1984\n"
SUBTITLES = {
    "a.srt": """1
00:00:01,000 --> 00:00:03,000
{\\an8}<i>Hello there,</i>
<font color="red">Tom & Ann.</font>

2
00:00:04,000 --> 00:00:05,000

3
00:00:05,000 --> 00:00:06,000
- Who is it?
- Me.

4
00:00:07,000 --> 00:00:08,000
It was
1984
""",
    "a.vtt": """WEBVTT
Kind: captions

STYLE
::cue { color: red }

greeting
00:01.000 --> 00:03.000 align:start
<v Bob>Hello<00:01.500><c> there,</c><00:02.000>
Tom &amp; <ruby>Ann<rt>an</rt></ruby>.

NOTE a translator's remark

question
00:00:05.000 --> 00:00:06.000
Tom &amp; Ann.
- Who is it?
- Me.

00:07.000 --> 00:08.000
It was
1984
""",
    "a.ass": """[Script Info]
Title: A film

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:07.00,0:00:08.00,Default,,0,0,0,,It was\\N1984
Dialogue: 0,0:00:01.00,0:00:03.00,Default,Bob,0,0,0,,{\\i1}Hello there,{\\i0}\\NTom & Ann.
Dialogue: 1,0:00:01.00,0:00:03.00,Default,Bob,0,0,0,,{\\blur2}Hello there,\\NTom & Ann.
Comment: 0,0:00:04.00,0:00:05.00,Default,,0,0,0,,a translator's remark
Dialogue: 0,0:00:04.00,0:00:05.00,Default,,0,0,0,,{\\p1}m 0 0 l 100 0{\\p0}
Dialogue: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,- Who is it?\\N- Me.
""",
}
