"""The named data sets, with the URL, authors and licence of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_OWN_TERMS = "those of its makers; see the page"
_BABYLM = "https://osf.io/ryjfm/"


@dataclass(frozen=True, kw_only=True)
class DataSet:
    """A data set that users can ask for by name.

    Attributes:
        about: A one-line description.
        credit: The authors to cite.
        terms: The licence, or other terms of use.
        address: The URL of its archive or file, or of its web page if there are no `files`.
        files: Glob patterns of the files to keep. Without any, users must download it themselves.
        checksums: The SHA-256 of files, by name.
        open: Whether the licence lets it be downloaded automatically on first use.
    """

    about: str
    credit: str
    terms: str
    address: str
    files: tuple[str, ...] = ()
    checksums: Mapping[str, str] = field(default_factory=dict)
    open: bool = False


def _github(repository: str, commit: str) -> str:
    return f"https://github.com/{repository}/archive/{commit}.zip"


def _from_babylm(about: str, credit: str = "The BabyLM organisers") -> DataSet:
    return DataSet(about=about, credit=credit, terms=_OWN_TERMS, address=_BABYLM)


DATA_SETS = {
    "blimp": DataSet(
        about="English minimal pairs, 67 paradigms",
        credit="Warstadt, Parrish, Liu, Mohananey, Peng, Wang and Bowman (2020)",
        terms="CC BY 4.0",
        address=_github("alexwarstadt/blimp", "3e56b06fcabca9b30822fc66435fca6b1aa40bb1"),
        files=("data/*.jsonl",),
        open=True,
    ),
    "zorro": DataSet(
        about="Minimal pairs in a child-directed vocabulary, 23 paradigms",
        credit="Huebner, Sulem, Fisher and Roth (2021)",
        terms="MIT",
        address=_github("phueb/Zorro", "687ba433e91a3815e8204a8fc0cf0577303b1660"),
        files=("sentences/babyberta/*.txt",),
        open=True,
    ),
    "zhoblimp": DataSet(
        about="Chinese minimal pairs",
        credit="Liu, Shen, Zhu, Xu, Qian, Song, Zhang, Tang, Zhang, Yang, Wang and Hu",
        terms="none stated",
        address="https://github.com/sjtu-compling/ZhoBLiMP/raw/e8402762a563/data/ZhoBLiMP.tar.gz",
        files=("*.jsonl",),
    ),
    "reading": DataSet(
        about="Eye tracking and self-paced reading of 205 sentences",
        credit="de Varda, Marelli and Amenta (2023); Frank, Fernandez Monsalve, Thompson and "
        "Vigliocco (2013); Frank, Otten, Galli and Vigliocco (2015)",
        terms="none stated; cite all three papers",
        address=_github("Andrea-de-Varda/prediction-resource", "7162734da00a"),
        files=("all_measures.csv",),
        checksums={
            "all_measures.csv": "db3ccd106220e1e3d7d64871b5f7c05a9d159ef4cb639f985b792d559686f7f6"
        },
    ),
    "naturalstories": DataSet(
        about="Self-paced reading of ten stories",
        credit="Futrell, Gibson, Tily, Blank, Vishnevetsky, Piantadosi and Fedorenko (2021)",
        terms="CC BY-NC-SA 4.0: not for commercial use",
        address="https://github.com/languageMIT/naturalstories/raw/4700daad696e/"
        "naturalstories_RTS/processed_wordinfo.tsv",
        files=("processed_wordinfo.tsv",),
        checksums={
            "processed_wordinfo.tsv": (
                "047d2a0b84eff99d90535d1517f7fa7d466b81fbd60e990f2f08caac04d8aa56"
            )
        },
    ),
    "cdi": DataSet(
        about="The ages at which children say 680 words",
        credit="Wordbank (Frank, Braginsky, Yurovsky and Marchman); Chang and Bergen (2022)",
        terms="none stated",
        address=_github("tylerachang/word-acquisition-language-models", "1182df1d388b"),
        files=("child_american_english_proportions.csv",),
        checksums={
            "child_american_english_proportions.csv": (
                "4d87e0d1921efb789a1cbc08adc28b7b5266c16c75c117a0ce1cc18d4d1017c9"
            )
        },
    ),
    "blimp_filtered": _from_babylm("BabyLM's selection from BLiMP"),
    "supplement_filtered": _from_babylm("The BLiMP Supplement"),
    "glue_filtered": _from_babylm("BabyLM's selection from GLUE and SuperGLUE"),
    "msgs": DataSet(
        about="Whether fine-tuning follows linguistic or surface features",
        credit="Warstadt, Zhang, Li, Liu and Bowman (2020)",
        terms=_OWN_TERMS,
        address="https://github.com/nyu-mll/msgs",
    ),
    "qamr": DataSet(
        about="Questions on the meaning of sentences",
        credit="Michael, Stanovsky, He, Dagan and Zettlemoyer (2018)",
        terms="MIT; the sentences are CC BY-SA and CC BY",
        address="https://github.com/uwnlp/qamr",
    ),
    "qasrl_bank": DataSet(
        about="Questions on the arguments of verbs",
        credit="FitzGerald, Michael, He and Zettlemoyer (2018)",
        terms="MIT; the texts keep their own terms",
        address="http://qasrl.org/data/qasrl-v2_1.tar",
    ),
    "qasrl_2015": DataSet(
        about="The first QA-SRL corpus",
        credit="He, Lewis and Zettlemoyer (2015)",
        terms="none stated",
        address="https://dada.cs.washington.edu/qasrl/",
    ),
    "propbank_ewt": DataSet(
        about="Semantic roles on web text. Its skeletons need the words of ud_english_ewt",
        credit="The PropBank project: Palmer, O'Gorman, Bonial, Pradhan and colleagues",
        terms="CC BY-SA 4.0",
        address="https://github.com/propbank/propbank-release",
    ),
    "ud_english_ewt": DataSet(
        about="A treebank of English web text",
        credit="Silveira, Dozat, Manning, Schuster, de Marneffe, Schneider and colleagues",
        terms="CC BY-SA 4.0",
        address=_github("UniversalDependencies/UD_English-EWT", "15d613d8447b"),
        files=("en_ewt-ud-*.conllu",),
    ),
    "comps": _from_babylm("Properties of concepts"),
    "entity_tracking": _from_babylm("The contents of boxes, after moves"),
    "wug_adj_nominalization": _from_babylm(
        "-ity or -ness on invented words",
        "Hofmann, Weissweiler, Mortensen, Schütze and Pierrehumbert; the BabyLM organisers",
    ),
    "wug_past_tense": _from_babylm("Past tenses of invented verbs"),
}
