from boards import RAW, SCORE, SPEED, benchmark, rank, raw_csv


def test_a_number_with_a_unit_is_warned_of(tmp_path):
    (tmp_path / "board.csv").write_text("Model,Decode (tokens/s),Memory (MB)\na/one,5,900\na/two,6,1200 MB\n")
    (tmp_path / "scores.csv").write_text("Model,Average,#Params (B)\na/one,50,7B\n")
    rank(tmp_path, {"sources": [str(tmp_path / "board.csv")], "scores": str(tmp_path / "scores.csv")})
    summary = " ".join((tmp_path / "results/summary.txt").read_text().split())
    assert "Memory (MB) is not a number in 1 of 2 rows, first in data row 2. Write bare numbers" in summary
    assert "#Params (B) is not a number in 1 of 1 rows" in summary


def test_a_starred_score_shares_the_number_format_of_its_file(tmp_path):
    (tmp_path / "board.csv").write_text("Model;Decode (tokens/s);Open LLM Score (%)\na/one;1.250;70,47*\n")
    ((row,), _, _) = rank(tmp_path, {"sources": [str(tmp_path / "board.csv")]})
    assert (row[SPEED], row[SCORE]) == ("1250", "70.47")


def test_settings_share_the_number_format_of_their_file(tmp_path):
    (tmp_path / RAW).write_text(raw_csv([benchmark(speed=20.5, share=0.125)], sep=";", decimal=","))
    ((row,), _, _) = rank(tmp_path, {"sources": [str(tmp_path / RAW)]})
    assert (row[SPEED], row["settings"]) == ("20.5", "share=0.125")
