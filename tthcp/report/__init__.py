"""Plots, text tables and the HTML report.

`channel_report.build_channel_report` renders one channel's plots and its `report.json`, and `page.render_page` joins
the channels into `report.html`. `tables` and `report_record` import no plotting library.
"""
