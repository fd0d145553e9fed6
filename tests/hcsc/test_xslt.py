"""Xslt: what it takes, what it gives, and what it cannot reach."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from lxml import etree

from wsr_mq import ConfigurationError, JMSException, diagnose
from wsr_mq.hcsc import CallAdapter, TransformError, Xslt

VALUE = '<xsl:value-of select="."/>'
TEXT = '<xsl:output method="text"/>'


def sheet(template=VALUE, top=TEXT, version="1.0"):
    return f"""<xsl:stylesheet version="{version}" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
        xmlns:exsl="http://exslt.org/common" extension-element-prefixes="exsl">
        {top}<xsl:template match="/">{template}</xsl:template></xsl:stylesheet>"""


@pytest.fixture
def new_store():
    """The store plays no part here."""
    return lambda: ":memory:"


@pytest.mark.parametrize("form", ["text", "bytes", "path", "name"])
def test_a_stylesheet_is_text_bytes_or_a_path_and_is_read_once(tmp_path, form):
    (path := tmp_path / "変換.xsl").write_text(text := sheet("got " + VALUE))
    transform = Xslt({"text": text, "bytes": text.encode(), "path": path, "name": str(path)}[form])
    path.unlink()
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(transform, "<a>it</a>").result() == "got it"


@pytest.mark.parametrize(
    ("word", "name", "codec"),
    [
        ("é日本", "UTF-8", "utf-8-sig"),
        ("é日本", "UTF-16", "utf-16"),
        ("é", "ISO-8859-1", "latin-1"),
        ("表①\\", "Shift_JIS", "cp932"),
        ("表①～", "Windows-31J", "cp932"),
        ("é日本", "Shift_JIS", None),
    ],
)
def test_stylesheets_and_bodies_are_read_as_people_save_them(word, name, codec):
    def saved(xml):
        text = f"<?xml version='1.0' encoding='{name}'?>\n{xml}\n".replace("\n", "\r\n")
        return text.encode(codec) if codec else "\ufeff" + text

    assert Xslt(saved(sheet(word + VALUE)))(saved(f"<a>\n{word}</a>")) == f"{word}\n{word}"


@pytest.mark.parametrize(
    ("output", "template", "result"),
    [
        ('method="text" encoding="UTF-8"', VALUE, "<é"),
        ('method="text" encoding="ISO-8859-1"', VALUE, b"<\xe9"),
        ('method="text" encoding="Shift_JIS"', "①\\", "①\\".encode("cp932")),
        ('omit-xml-declaration="yes"', f"<b>{VALUE}</b>", "<b>&lt;é</b>\n"),
        ('method="html"', "<br/>", "<br>\n"),
        ('method="text"', "", ""),
        ('method="text"', '&lt;?xml version="1.0" encoding="x"?>', '<?xml version="1.0" encoding="x"?>'),
    ],
)
def test_the_result_follows_xsl_output(output, template, result):
    assert Xslt(sheet(template, f"<xsl:output {output}/>"))("<a>&lt;é</a>") == result


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("ISO-8859-1", b"\xe9"),
        ("Shift_JIS", b"\x93\xfa"),
        ("Windows-31J", b"\x93\xfa"),
        ("UTF-16", b"\xe9\0"),
    ],
)
def test_xml_in_another_encoding_is_bytes_that_lose_nothing(name, mark):
    result = Xslt(sheet(f"<b>{VALUE}</b>", f'<xsl:output encoding="{name}"/>'))("<a>é日①\\</a>")
    assert mark in result
    assert etree.XML(result).text == Xslt(sheet())(result) == "é日①\\"


@pytest.mark.parametrize(
    ("stylesheet", "cause"),
    [
        ("missing.xsl", "No such file"),
        (None, "NoneType"),
        ("<a>", "not well-formed"),
        ("<a/>", "not a stylesheet"),
        (sheet('<xsl:value-of select="1 +"/>'), "could not compile"),
        (sheet("<xsl:valueof/>"), "valueof"),
        (sheet('<xsl:for-each-group select="a"/>', version="2.0"), "xsl:version"),
        (sheet(top='<xsl:output encoding="martian"/>'), "martian"),
        (sheet(top='<xsl:output method="text" encoding="hex"/>'), "hex"),
    ],
)
def test_a_bad_stylesheet_is_refused_at_construction(stylesheet, cause):
    with pytest.raises(ConfigurationError, match=cause) as raised:
        Xslt(stylesheet)
    assert raised.value.error_code == "bad_stylesheet"


@pytest.mark.parametrize(
    ("stylesheet", "body", "cause"),
    [
        (sheet(), "plain words", "not XML"),
        (sheet(), {"sku": "A1"}, "dict"),
        pytest.param(sheet(), "<a>" * 257 + "</a>" * 257, "256 levels", id="deep"),
        (sheet('<xsl:message terminate="yes">no sku</xsl:message>'), "<a/>", "no sku"),
        (sheet('<xsl:value-of select="$sku"/>'), "<a/>", "'sku' has not been declared"),
        (sheet('<xsl:apply-templates select="/"/>'), "<a/>", "recursion"),
        (sheet(top='<xsl:output method="text" encoding="ASCII"/>'), "<a>é</a>", "does not fit"),
    ],
)
def test_a_failure_at_run_time_is_a_failed_transformation(system, stylesheet, body, cause):
    system.hcsc.add_service("stock", CallAdapter(repr), transform=Xslt(stylesheet))
    assert system.call("stock", body, client_correlation_id="k1") is None
    diagnosis = diagnose("k1", *system.managers)
    assert (diagnosis.state, diagnosis.role, diagnosis.error.type) == ("dead", "hcsc", "TransformError")
    assert cause in diagnosis.cause


def test_a_message_that_does_not_terminate_is_no_failure():
    assert Xslt(sheet("<xsl:message>note</xsl:message>" + VALUE))("<a>it</a>") == "it"


@pytest.mark.parametrize("place", ["path", "file URL", "server"])
@pytest.mark.parametrize(
    ("stylesheet", "body", "cause"),
    [
        (sheet("""<xsl:copy-of select="document('PLACE')"/>"""), "<a/>", "denied"),
        (sheet('<xsl:copy-of select="document(/a)"/>'), "<a>PLACE</a>", "denied"),
        (sheet('<exsl:document href="PLACE" method="text">new</exsl:document>'), "<a/>", "denied"),
        (sheet(top='<xsl:include href="PLACE"/>'), "<a/>", "denied"),
        (sheet(top='<xsl:import href="PLACE"/>'), "<a/>", "denied"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "PLACE">]>' + sheet("&e;"), "<a/>", "DTD"),
        (sheet(), '<!DOCTYPE a [<!ENTITY e SYSTEM "PLACE">]><a>&e;</a>', "DTD"),
        (sheet(), '<!DOCTYPE a SYSTEM "PLACE"><a>&e;</a>', "undeclared entity"),
    ],
    ids=["document", "named by body", "write", "include", "import", "entity", "body's entity", "body's DTD"],
)
def test_no_file_or_server_is_read_or_written(tmp_path, service, place, stylesheet, body, cause):
    (path := tmp_path / "other.xsl").write_text(other := sheet("private"))
    service.answer(other)
    target = {"path": str(path), "file URL": path.as_uri(), "server": service.url}[place]
    with pytest.raises(JMSException, match=cause):
        Xslt(stylesheet.replace("PLACE", target))(body.replace("PLACE", target))
    assert (path.read_text(), service.requests) == (other, [])


COPY = sheet('<xsl:copy-of select="node()"/>', '<xsl:output omit-xml-declaration="yes"/>')


def module(top):
    return f'<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">{top}</xsl:stylesheet>'


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "doctype", ["", ' SYSTEM "URL"', " PUBLIC '-//a[>' 'URL' [ ]", " [<!-- <!ENTITY e 'x'> -->]"]
)
def test_a_doctype_that_declares_nothing_is_ignored(service, codec, doctype):
    prolog = f"<?xml version='1.0'?>\n<!-- c --><!DOCTYPE a{doctype.replace('URL', service.url)}>"
    assert Xslt(prolog + sheet())(f"{prolog}<a>é</a>".encode(codec)) == "é"
    assert service.requests == []


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16", "UTF-16BE", "EUC-JP"])
@pytest.mark.parametrize(
    ("output", "template", "seen"),
    [
        ("", "<a>é</a><b/>", "<a>é</a><b/>"),
        ('omit-xml-declaration="yes"', "é<a/>&lt;", "é<a/>&lt;"),
        ('doctype-system="a.dtd"', "<a>é</a>", "<a>é</a>"),
        ("", "é&amp;", "<text>é&amp;</text>"),
        ("", "", "<text/>"),
        ('method="text"', "é &lt; &amp;amp;", "<text>é &lt; &amp;amp;</text>"),
        ('method="text"', "&lt;a>é&lt;/a>", "<a>é</a>"),
        ('method="html" indent="no"', "<p>é<br/></p>", "<p>é<br/></p>"),
    ],
)
def test_any_output_is_read_by_the_next_stylesheet(encoding, output, template, seen):
    first = Xslt(sheet(template, f'<xsl:output {output} encoding="{encoding}"/>'))
    assert Xslt(COPY)(first("<a/>")).replace("\n", "") == seen


@pytest.mark.parametrize("value", ["", "1 + 1", 'it\'s "so" <é> & {$p}', "') or document('x"])
def test_a_parameter_is_text(value):
    transform = Xslt(
        sheet('<xsl:value-of select="$p"/>', TEXT + '<xsl:param name="p">no</xsl:param>'),
        parameters={"p": value},
    )
    assert transform("<a/>") == value


@pytest.mark.parametrize("parameters", [{"p": 1}, {"p": "\0"}, {"a b": ""}, {"profile_run": ""}, ["p"]])
def test_a_bad_parameter_is_refused_at_construction(parameters):
    with pytest.raises(ConfigurationError, match="parameter"):
        Xslt(sheet(), parameters=parameters)


def test_a_stylesheet_given_as_text_reads_itself():
    template = """<xsl:value-of select="document('')/*/*[@code = current()/a]"/>"""
    assert Xslt(sheet(template, TEXT + '<unit xmlns="urn:t" code="K">kilo</unit>'))("<a>K</a>") == "kilo"


@pytest.mark.parametrize("name", ["plain", "a b", "100%", "a%20b", "a#b?c", "変換", "a&'b;+"])
def test_a_stylesheet_includes_imports_and_reads_under_its_folder(tmp_path, name):
    (lib := tmp_path / name / "lib").mkdir(parents=True)
    (lib / "t.xml").write_text("<t>é</t>", encoding="utf-8")
    (lib.parent / "out.xsl").write_text(module('<xsl:output method="text" encoding="ISO-8859-1"/>'))
    reads = """<xsl:value-of select="concat(document('t.xml'), document('')//@match, document(/a))"/>"""
    (lib / "共通 1.xsl").write_text(sheet(reads, '<xsl:include href="../out.xsl"/>'))
    (main := lib.parent / "main.xsl").write_text(
        module('<xsl:import href="lib/共通 1.xsl"/>'), encoding="utf-8"
    )
    transform = Xslt(main)
    (lib.parent / "out.xsl").unlink()
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(transform, "<a>lib/t.xml</a>").result() == b"\xe9/\xe9"


@pytest.mark.parametrize("use", ["include", "import", "document", "body"])
@pytest.mark.parametrize(
    "href", ["../own2/x.xsl", "%2e%2e/own2/x.xsl", "link.xsl", "linked/x.xsl", "{path}", "{uri}", "{url}"]
)
def test_a_stylesheet_reads_nothing_outside_its_folder(tmp_path, service, use, href):
    (own := tmp_path / "own").mkdir()
    (tmp_path / "own2").mkdir()
    (path := tmp_path / "own2" / "x.xsl").write_text(sheet("private"))
    (own / "link.xsl").symlink_to(path)
    (own / "linked").symlink_to(path.parent)
    href = href.format(path=path, uri=path.as_uri(), url=service.url)
    select = {"document": f"document('{href}')", "body": "document(/a)"}.get(use)
    text = sheet(f'<xsl:value-of select="{select}"/>') if select else module(f'<xsl:{use} href="{href}"/>')
    (own / "main.xsl").write_text(text)
    with pytest.raises(JMSException, match="denied"):
        Xslt(own / "main.xsl")(f"<a>{href}</a>")
    assert service.requests == []


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (module('<xsl:include href="main.xsl"/>'), "itself"),
        (module('<xsl:include href="gone.xsl"/>'), "gone.xsl"),
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + sheet("&e;"), "DTD"),
    ],
)
def test_a_bad_include_is_refused_at_construction(tmp_path, other, cause):
    (tmp_path / "main.xsl").write_text(module('<xsl:include href="other.xsl"/>'))
    (tmp_path / "other.xsl").write_text(other)
    with pytest.raises(ConfigurationError, match=cause):
        Xslt(tmp_path / "main.xsl")


def test_threads_that_share_a_transform_each_get_their_own_result_or_error():
    work = '<xsl:for-each select="//b"><xsl:if test="count(//b) = 0"/></xsl:for-each>'
    stop = f'<xsl:if test=". mod 2"><xsl:message terminate="yes">[{VALUE}]</xsl:message></xsl:if>'
    transform = Xslt(sheet(work + stop + VALUE))

    def outcome(n):
        try:
            return transform(f"<a>{n}{'<b/>' * 100}</a>")
        except TransformError as error:
            return str(error).partition("(")[2].partition(")")[0]

    with ThreadPoolExecutor(8) as workers:
        assert list(workers.map(outcome, range(400))) == [f"[{n}]" if n % 2 else str(n) for n in range(400)]
