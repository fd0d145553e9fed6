from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.urls import include, path

from shop import views

urlpatterns = [
    path("orders", views.place),
    path("orders/<int:number>", views.show),
    path("mq/", include("wsr_mq.django.urls")),  # the console, for staff
    path("admin/", admin.site.urls),
    path("static/<path:path>", serve, {"insecure": True}),  # the admin's styles; a real site's proxy has them
]
